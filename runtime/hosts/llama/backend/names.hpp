// The files by which ggml, the back end and quantjit-run find each other.
#pragma once

#include <filesystem>
#include <string>

#include "runtime/system/files.hpp"

namespace quantjit::llama {

inline constexpr const char* kBackendPathVariable = "GGML_BACKEND_PATH";

// ggml loads the best of the files that are named like this. An installed back end is one of them.
inline constexpr const char* kCpuPrefix = QUANTJIT_GGML_PREFIX "ggml-cpu";
inline constexpr const char* kInstalledBackend =
    QUANTJIT_GGML_PREFIX "ggml-cpu-quantjit" QUANTJIT_MODULE_SUFFIX;
// Beside that, with the plug-in and the library.
inline constexpr const char* kInstalledFolder = "quantjit-plugin";

inline bool is_stock_cpu_backend(const std::filesystem::path& file) {
  return file.filename().string().starts_with(kCpuPrefix) &&
         file.extension() == QUANTJIT_MODULE_SUFFIX && file.filename() != kInstalledBackend;
}

inline bool are_same(const std::filesystem::path& a, const std::filesystem::path& b) {
  const qj::FileStamp first(a.string());
  return first.exists() && first.identity() == qj::FileStamp(b.string()).identity();
}

}  // namespace quantjit::llama
