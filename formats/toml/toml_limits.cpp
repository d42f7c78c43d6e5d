#include "formats/toml/toml_limits.hpp"

#include <algorithm>

#include "formats/error.hpp"

namespace qj {
namespace {

constexpr int kMaxNesting = 16;
constexpr int kMaxKeys = 1 << 15;  // each part of a dotted key counts

// The length of the comment, string or other character at the start of `text`.
std::size_t token_length(std::string_view text) {
  const char quote = text.front();
  if (quote == '#') return std::min(text.find('\n'), text.size());
  if (quote != '"' && quote != '\'') return 1;
  const std::string triple(3, quote);
  const std::string_view delimiter = text.substr(0, text.starts_with(triple) ? 3 : 1);
  for (std::size_t at = delimiter.size(); at < text.size(); ++at) {
    if (text[at] == '\\' && quote == '"') {
      ++at;
    } else if (text.substr(at).starts_with(delimiter)) {
      // A string of several lines may end in quotes of its own.
      if (delimiter.size() == 1) return at + 1;
      return std::min(text.find_first_not_of(quote, at), text.size());
    }
  }
  return text.size();
}

}  // namespace

void check_toml_limits(std::string_view text, const std::string& origin) {
  if (text.size() > kMaxTomlBytes) {
    fail(Fault::descriptor,
         "{}: it is over the size limit: a descriptor has at most {} bytes, and a table at most {} "
         "values. Use a smaller table, or write its numbers with 9 digits or fewer, which is all "
         "that binary32 keeps",
         origin, kMaxTomlBytes, kMaxTableValues);
  }
  int keys = 0;
  int parts = 1;
  int depth = 0;
  bool in_value = false;
  for (std::size_t at = 0; at < text.size(); at += token_length(text.substr(at))) {
    const char symbol = text[at];
    if (symbol == '[' || symbol == '{') ++depth;
    if (symbol == ']' || symbol == '}') depth = std::max(depth - 1, 0);
    const bool ends_key = symbol == '=' || (symbol == ']' && depth == 0 && !in_value);
    if (ends_key) keys += parts;
    if (symbol == '.') ++parts;
    if (ends_key || symbol == ',' || symbol == '\n') parts = 1;
    in_value = symbol == '=' || (in_value && (symbol != '\n' || depth > 0));
    if (keys <= kMaxKeys && std::max(parts, depth) <= kMaxNesting) continue;
    fail(Fault::descriptor, "{}:{}: {}; check that this is the right file", origin,
         1 + std::ranges::count(text.substr(0, at), '\n'),
         keys > kMaxKeys ? fmt::format("there are over {} keys", kMaxKeys)
                         : fmt::format("a key or a value nests over {} deep", kMaxNesting));
  }
}

}  // namespace qj
