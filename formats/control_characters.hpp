#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

namespace qj {

// Messages quote files, whose text must not steer a terminal. This allocates nothing.
inline void mask_control_characters(std::span<char> text) {
  using namespace std::string_view_literals;
  // Ranges in UTF-8: the controls, and then what reorders text.
  constexpr std::pair<std::string_view, std::string_view> kRanges[] = {
      {"\x00"sv, "\x1F"},
      {"\x7F", "\x7F"},
      {"\xC2\x80", "\xC2\x9F"},
      {"\xD8\x9C", "\xD8\x9C"},
      {"\xE2\x80\x8E", "\xE2\x80\x8F"},
      {"\xE2\x80\xA8", "\xE2\x80\xAE"},
      {"\xE2\x81\xA6", "\xE2\x81\xA9"}};
  for (std::size_t at = 0; at < text.size(); ++at) {
    for (const auto& [first, last] : kRanges) {
      const std::string_view bytes(&text[at], std::min(first.size(), text.size() - at));
      if (bytes >= first && bytes <= last) std::fill_n(&text[at], bytes.size(), '?');
    }
  }
}

}  // namespace qj
