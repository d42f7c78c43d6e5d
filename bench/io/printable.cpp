#include "io/printable.hpp"

#include <fmt/format.h>

#include <bit>
#include "formats/control_characters.hpp"

namespace jitbench {
namespace {

// The bytes of the first character of `text`; 0 if it is not UTF-8.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const std::size_t length = std::countl_one(lead);
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;

  char32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr char32_t kSmallestCode[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kSmallestCode[length] && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

// The same, or 0 if it could steer a terminal.
std::size_t printable_length(std::string_view text) {
  std::string character(text.substr(0, character_length(text)));
  qj::mask_control_characters(character);
  return text.starts_with(character) ? character.size() : 0;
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
