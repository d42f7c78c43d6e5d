#include "runtime/system/paths.hpp"

namespace qj {

namespace fs = std::filesystem;

fs::path openable(const fs::path& path) { return path; }

fs::path resolved(const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)); }

std::vector<fs::path> list_folder(const fs::path& folder, std::error_code& error) {
  std::vector<fs::path> paths;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

bool is_plain_name(std::string_view name) {
  return name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

}  // namespace qj
