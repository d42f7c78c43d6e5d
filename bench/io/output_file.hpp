#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <vector>
#include "runtime/system/replacing_file.hpp"

namespace jitbench {

// Fails if `output` is one of `inputs`, under any name, or would be read as a descriptor.
void refuse_to_overwrite(const std::filesystem::path& output,
                         const std::vector<std::filesystem::path>& inputs);

// A file that replaces `path` only on commit(). Devices, pipes and /dev/stdout cannot be replaced,
// so they are written straight.
class OutputFile {
 public:
  // Refuses to overwrite `inputs`, and the profile that QUANTJIT_PROFILE names.
  OutputFile(std::filesystem::path path, const std::vector<std::filesystem::path>& inputs);

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  std::filesystem::path path_;
  std::optional<qj::ReplacingFile> file_;
};

}  // namespace jitbench
