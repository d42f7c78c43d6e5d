// Narrow paths are UTF-8 on Windows too.
#pragma once

#include <filesystem>
#include <string_view>
#include <system_error>
#include <vector>

namespace qj {

// The spelling in which the system accepts `path`, however long it is. Give that to streams and to
// std::filesystem's queries, and keep `path` for messages and for building other paths.
std::filesystem::path openable(const std::filesystem::path& path);

inline bool path_exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(openable(path), ignored);
}

// Absolute, and behind any links. It need not exist.
std::filesystem::path resolved(const std::filesystem::path& path);

// The paths of its entries, in no order.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder,
                                               std::error_code& error);

// Whether it is one name, with no folder or drive.
bool is_plain_name(std::string_view name);

}  // namespace qj
