#include "io/printable.hpp"

#include <fmt/format.h>

#include <bit>

namespace jitbench {
namespace {

bool is_printable(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) {
    return code >= first && code <= last;
  };
  const bool control = code < 0x20 || within(0x7F, 0x9F);
  const bool reorders_text =
      code == 0x61C || within(0x200E, 0x200F) || within(0x2028, 0x202E) || within(0x2066, 0x2069);
  const bool invalid = within(0xD800, 0xDFFF) || code > 0x10FFFF;
  return !control && !reorders_text && !invalid;
}

// The bytes of the first character of `text`; 0 if it is unprintable or not UTF-8.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const std::size_t length = std::countl_one(lead);
  if (length == 0) return is_printable(lead) ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;

  char32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr char32_t kSmallestCode[] = {0, 0, 0x80, 0x800, 0x10000};
  return code >= kSmallestCode[length] && is_printable(code) ? length : 0;
}

}  // namespace

std::string printable(std::string_view text, bool keeps_layout) {
  std::string result;
  while (!text.empty()) {
    const bool is_layout = text.starts_with("\r\n") || text[0] == '\n' || text[0] == '\t';
    if (const std::size_t length = keeps_layout && is_layout ? 1 : printable_length(text)) {
      result += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
      text.remove_prefix(1);
    }
  }
  return result;
}

}  // namespace jitbench
