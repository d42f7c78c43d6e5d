#pragma once

#include <span>

namespace qj {

// Messages quote files, whose control characters must not reach a terminal. This allocates nothing.
inline void mask_control_characters(std::span<char> text) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool is_c1 = i > 0 && text[i - 1] == '\xC2' && byte >= 0x80 && byte <= 0x9F;
    if (is_c1) text[i - 1] = '?';
    if (is_c1 || byte < ' ' || byte == 0x7F) text[i] = '?';
  }
}

}  // namespace qj
