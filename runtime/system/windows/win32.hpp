// Windows' API, with its errors, handles and wide strings in the standard library's terms.
#pragma once

#include <windows.h>

#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace qj {

// Where Linux has the same error, it is worded as there.
std::error_code last_error();

// For the result of a call that sets the last error.
inline void check_call(bool succeeded, const char* failure = "a system call failed") {
  if (!succeeded) throw std::system_error(last_error(), failure);
}

using Handle = std::shared_ptr<void>;

// Null if the call that gave `handle` failed, whichever way it says so.
inline Handle own(HANDLE handle) {
  if (handle == nullptr || handle == INVALID_HANDLE_VALUE) return nullptr;
  return {handle, CloseHandle};
}

// Between UTF-8 and UTF-16.
std::wstring to_wide(std::string_view text);
std::string to_narrow(std::wstring_view text);

// For a call that fills a buffer and returns the length, or no less than the room if it needs more.
// Empty if it fails.
template <class Fill>
std::wstring wide_result(Fill fill) {
  for (std::wstring text(MAX_PATH, L'\0');; text.resize(2 * text.size())) {
    const std::size_t length = fill(text.data(), static_cast<DWORD>(text.size()));
    if (length < text.size()) return text.substr(0, length);
  }
}

}  // namespace qj
