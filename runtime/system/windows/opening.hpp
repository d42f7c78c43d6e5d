#pragma once

#include <filesystem>

#include "runtime/system/windows/win32.hpp"

namespace qj {

inline constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

// A file or a folder that exists, without getting in anyone's way. Null on failure.
Handle open_existing(const std::filesystem::path& path, DWORD access);

// Such as NUL, CON and \\.\pipe\NAME.
bool names_device(const std::filesystem::path& path);

// Where an open file lies, behind any links; empty if it lies nowhere, as a pipe does.
std::filesystem::path path_of(HANDLE file);

// A new, empty file in the folder for temporary ones.
std::filesystem::path make_temporary_file();

// Repeats a call for a while if it finds its file in use, as when a virus scanner looks at it.
template <class Call>
bool persist(Call call) {
  constexpr ULONGLONG kPatienceMilliseconds = 2000;
  for (const ULONGLONG start = GetTickCount64(); !call(); Sleep(1)) {
    const DWORD error = GetLastError();
    if (error != ERROR_SHARING_VIOLATION && error != ERROR_ACCESS_DENIED) return false;
    if (GetTickCount64() - start > kPatienceMilliseconds) return false;
  }
  return true;
}

}  // namespace qj
