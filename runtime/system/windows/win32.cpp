#include "runtime/system/windows/win32.hpp"

namespace qj {
namespace {

// Windows calls these a denied permission, which no permission would mend.
class FileInUse : public std::error_category {
 public:
  const char* name() const noexcept override { return "file in use"; }
  std::string message(int /*code*/) const override {
    return "a program has it open or mapped, and must close it first";
  }
};

}  // namespace

std::error_code last_error() {
  const int code = static_cast<int>(GetLastError());
  static const FileInUse in_use;
  if (code == ERROR_SHARING_VIOLATION || code == ERROR_USER_MAPPED_FILE) return {code, in_use};
  if (code == ERROR_COMMITMENT_LIMIT) return make_error_code(std::errc::not_enough_memory);
  const std::error_condition portable = std::system_category().default_error_condition(code);
  return {portable.value(), portable.category()};
}

std::wstring to_wide(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), text.size(), wide.data(), wide.size()));
  return wide;
}

std::string to_narrow(std::wstring_view text) {
  constexpr std::size_t kMostBytesOfAUnit = 3;
  std::string narrow(kMostBytesOfAUnit * text.size(), '\0');
  narrow.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), text.size(), narrow.data(),
                                    narrow.size(), nullptr, nullptr));
  return narrow;
}

}  // namespace qj
