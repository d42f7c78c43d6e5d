#include "speed/peers/ggml_library.hpp"

#include <algorithm>
#include <vector>
#include "runtime/system/libraries.hpp"

namespace jitbench {
namespace {

namespace fs = std::filesystem;

// The name of a shared library, without any "lib" before it; empty for other files.
std::string library_name(const fs::path& file) {
  std::string name = file.filename().string();
  if (!name.ends_with(".so") && !name.ends_with(".dll") && name.find(".so.") == std::string::npos)
    return {};
  return name.starts_with("lib") ? name.substr(3) : name;
}

// Libraries whose names start with `prefix`, those nearest to `folder` first.
std::vector<fs::path> find_libraries(const fs::path& folder, std::string_view prefix) {
  std::vector<std::pair<int, fs::path>> by_depth;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied);
  for (; entry != fs::end(entry); ++entry) {
    if (library_name(entry->path()).starts_with(prefix) && entry->is_regular_file()) {
      by_depth.emplace_back(entry.depth(), entry->path());
    }
  }
  std::sort(by_depth.begin(), by_depth.end());
  std::vector<fs::path> paths;
  paths.reserve(by_depth.size());
  for (const auto& [depth, path] : by_depth) paths.push_back(path);
  return paths;
}

// A build for several CPU generations has one backend for each, which rates itself; 0 is unusable.
int backend_score(void* backend) {
  const auto score = qj::function_in<int()>(backend, "ggml_backend_score");
  return score != nullptr ? score() : 1;
}

}  // namespace

// Each peer is loaded apart. Builds share their sonames as well as their symbols,
// so otherwise a second ggml would run on the first one's libggml-base.
GgmlLibrary::GgmlLibrary(const fs::path& folder) {
  if (!fs::is_directory(folder)) fail("--peer {} is not a folder", folder.string());
  const std::vector<fs::path> bases = find_libraries(folder, "ggml-base.");
  if (bases.empty()) {
    const std::vector<fs::path> undivided = find_libraries(folder, "ggml.");
    if (undivided.empty()) {
      fail(
          "no libggml.so or ggml.dll under {}; build ggml or ik_llama.cpp with "
          "-DBUILD_SHARED_LIBS=ON",
          folder.string());
    }
    path_ = undivided.front();
    handle_ = qj::load_apart(path_);
    return;
  }

  void* base = qj::load_apart(bases.front());
  std::vector<fs::path> backends = find_libraries(bases.front().parent_path(), "ggml-cpu");
  if (backends.empty()) backends = find_libraries(folder, "ggml-cpu");
  int best_score = 0;
  for (const fs::path& path : backends) {
    void* backend = qj::load_apart(path, base);
    if (const int score = backend_score(backend); score > best_score) {
      best_score = score;
      path_ = path;
      handle_ = backend;
    }
  }
  if (handle_ == nullptr) {
    fail("no libggml-cpu.so or ggml-cpu.dll under {} runs on this CPU; build the peer here",
         folder.string());
  }
}

void* GgmlLibrary::find(const char* function) const { return qj::find_symbol(handle_, function); }

}  // namespace jitbench
