#include "runtime/system/replacing_file.hpp"

#include <fcntl.h>
#include <io.h>

#include <bit>
#include <cerrno>
#include <cstdint>
#include <vector>

#include "runtime/system/files.hpp"
#include "runtime/system/paths.hpp"
#include "runtime/system/windows/opening.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

void check_stream(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

HANDLE handle_of(std::FILE* file) { return std::bit_cast<HANDLE>(_get_osfhandle(_fileno(file))); }

// The file, existing or not, that `path` leads to; empty for a device or a pipe.
fs::path replaceable_target(const fs::path& path) {
  // Even looking at a pipe would use up its reader's connection.
  if (names_device(path)) return {};
  if (std::error_code ignored; fs::is_directory(openable(path), ignored))
    throw std::system_error(make_error_code(std::errc::is_a_directory));
  return resolved(path);
}

std::FILE* open_stream(const fs::path& path, DWORD access, DWORD creation) {
  const fs::path name = openable(path);
  HANDLE file = CreateFileW(name.c_str(), access, kShareAll, nullptr, creation, 0, nullptr);
  check_call(file != INVALID_HANDLE_VALUE);
  const int number = _open_osfhandle(std::bit_cast<std::intptr_t>(file), _O_WRONLY | _O_BINARY);
  if (number < 0) CloseHandle(file);
  std::FILE* stream = number < 0 ? nullptr : _fdopen(number, "wb");
  check_stream(stream != nullptr);
  return stream;
}

// A doomed file goes when it is closed, even if that is because its process was killed.
void set_doomed(std::FILE* file, bool is_doomed) {
  FILE_DISPOSITION_INFO disposition = {is_doomed};
  SetFileInformationByHandle(handle_of(file), FileDispositionInfo, &disposition,
                             sizeof disposition);
}

// If it fails, `to` keeps those that it has from its folder.
void copy_permissions(const fs::path& from, const fs::path& to) {
  DWORD size = 0;
  GetFileSecurityW(from.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  std::vector<std::byte> permissions(size);
  if (GetFileSecurityW(from.c_str(), DACL_SECURITY_INFORMATION, permissions.data(), size, &size))
    SetFileSecurityW(to.c_str(), DACL_SECURITY_INFORMATION, permissions.data());
}

}  // namespace

ReplacingFile::ReplacingFile(const fs::path& path, const std::string& temporary_name,
                             Signals signals)
    : target_(replaceable_target(path)),
      temporary_(openable(target_.parent_path() / temporary_name)),
      signals_(signals) {
  if (target_.empty()) {
    file_.reset(open_stream(path, GENERIC_WRITE, OPEN_EXISTING));
    return;
  }
  // Before the work, rather than after it.
  const bool replaces = path_exists(target_);
  if (replaces) require_writable(target_);
  claim_name();
  file_.reset(open_stream(temporary_, GENERIC_WRITE | DELETE, CREATE_NEW));
  if (replaces) copy_permissions(openable(target_), temporary_);
  // A server may refuse writes to a doomed file, so on a share only Ctrl-C is provided for.
  if (!path_of(handle_of(file_.get())).native().starts_with(LR"(\\)"))
    set_doomed(file_.get(), true);
}

void ReplacingFile::claim_name() {
  const Guard signals = signals_ == Signals::wait ? hold_signals() : remove_on_signal(temporary_);
  DeleteFileW(temporary_.c_str());  // a power cut may have left it
  name_ = {this, [signals, name = temporary_](const void*) { DeleteFileW(name.c_str()); }};
}

void ReplacingFile::write(std::span<const std::byte> bytes) {
  check_stream(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1);
}

void ReplacingFile::commit() {
  check_stream(std::fflush(file_.get()) == 0);
  if (target_.empty()) return;
  check_call(FlushFileBuffers(handle_of(file_.get())));
  set_doomed(file_.get(), false);
  file_.reset();
  const fs::path target = openable(target_);
  if (!persist([&] {
        return MoveFileExW(temporary_.c_str(), target.c_str(), MOVEFILE_REPLACE_EXISTING) != 0;
      })) {
    // The permissions were checked, so this stands for a target that is open or mapped.
    if (GetLastError() == ERROR_ACCESS_DENIED) SetLastError(ERROR_SHARING_VIOLATION);
    throw std::system_error(last_error());
  }
  name_.reset();
}

}  // namespace qj
