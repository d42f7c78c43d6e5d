// The standard library's own functions do not do here: they stop at MAX_PATH, follow no links, and
// take \\server\share for a folder of the current drive.
#include "runtime/system/paths.hpp"

#include <memory>
#include <string>
#include <string_view>

#include "runtime/system/windows/opening.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

// A path that starts so is taken as it stands, at any length.
constexpr std::wstring_view kVerbatim = LR"(\\?\)";
constexpr std::wstring_view kVerbatimShare = LR"(\\?\UNC\)";
constexpr std::wstring_view kDevice = LR"(\\.\)";
constexpr std::wstring_view kShare = LR"(\\)";
// A folder's path must leave room for a name of 8.3 letters.
constexpr std::size_t kLongestPlain = MAX_PATH - 13;

std::wstring full_path(const fs::path& path) {
  return wide_result([&](wchar_t* text, DWORD room) {
    return GetFullPathNameW(path.c_str(), room, text, nullptr);
  });
}

}  // namespace

fs::path openable(const fs::path& path) {
  const std::wstring full = full_path(path);
  if (full.size() <= kLongestPlain || full.starts_with(kVerbatim) || full.starts_with(kDevice))
    return path;
  if (full.starts_with(kShare)) return std::wstring(kVerbatimShare) + full.substr(kShare.size());
  return std::wstring(kVerbatim) + full;
}

fs::path resolved(const fs::path& path) {
  if (const Handle file = open_existing(path, 0)) {
    if (fs::path found = path_of(file.get()); !found.empty()) return found;
  }
  return full_path(path);
}

std::vector<fs::path> list_folder(const fs::path& folder, std::error_code& error) {
  error.clear();
  WIN32_FIND_DATAW entry{};
  HANDLE first = FindFirstFileW(openable(folder / "*").c_str(), &entry);
  if (first == INVALID_HANDLE_VALUE) {
    // The root of a drive can be quite empty.
    if (GetLastError() != ERROR_FILE_NOT_FOUND) error = last_error();
    return {};
  }
  const Handle search(first, FindClose);
  std::vector<fs::path> paths;
  do {
    const std::wstring_view name = entry.cFileName;
    if (name != L"." && name != L"..") paths.push_back(folder / name);
  } while (FindNextFileW(search.get(), &entry));
  if (GetLastError() != ERROR_NO_MORE_FILES) error = last_error();
  return paths;
}

bool is_plain_name(std::string_view name) {
  return name.find_first_of(std::string_view("/\\:\0", 4)) == std::string_view::npos;
}

Handle open_existing(const fs::path& path, DWORD access) {
  const fs::path name = openable(path);
  return own(CreateFileW(name.c_str(), access, kShareAll, nullptr, OPEN_EXISTING,
                         FILE_FLAG_BACKUP_SEMANTICS, nullptr));
}

bool names_device(const fs::path& path) { return full_path(path).starts_with(kDevice); }

fs::path path_of(HANDLE file) {
  if (GetFileType(file) != FILE_TYPE_DISK) return {};
  const std::wstring path = wide_result(
      [&](wchar_t* text, DWORD room) { return GetFinalPathNameByHandleW(file, text, room, 0); });
  if (path.starts_with(kVerbatimShare))
    return std::wstring(kShare) + path.substr(kVerbatimShare.size());
  return path.starts_with(kVerbatim) ? path.substr(kVerbatim.size()) : path;
}

fs::path make_temporary_file() {
  std::wstring path(MAX_PATH, L'\0');
  check_call(GetTempFileNameW(fs::temp_directory_path().c_str(), L"qj", 0, path.data()) != 0,
             "cannot make a temporary file");
  return path.substr(0, path.find(L'\0'));
}

}  // namespace qj
