// Python writes Infinity, -Infinity and NaN into JSON, which has no such words.
#pragma once

#include <string>
#include <string_view>

namespace qj {

// Calls visit(place) for each byte of JSON text that lies outside its strings.
inline void for_each_unquoted(std::string_view text, const auto& visit) {
  bool is_quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      is_quoted = !is_quoted;
    } else if (!is_quoted) {
      visit(i);
    }
  }
}

// `text` with those words as strings.
inline std::string as_standard_json(std::string_view text) {
  std::string standard;
  std::size_t copied = 0;
  for_each_unquoted(text, [&](std::size_t place) {
    for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
      if (place < copied || !text.substr(place).starts_with(word)) continue;
      standard.append(text.substr(copied, place - copied)).append("\"").append(word).append("\"");
      copied = place + word.size();
    }
  });
  return standard.append(text.substr(copied));
}

}  // namespace qj
