// toml++ recurses without limit on keys like a.b.c, spends 250 bytes on each part of a key, and
// takes quadratic time over many tables. So a text is measured before it is parsed.
#pragma once

#include <string>
#include <string_view>

namespace qj {

inline constexpr std::size_t kMaxTomlBytes = 1 << 20;
inline constexpr int kMaxTableValues = 1 << 16;  // in a table of a descriptor

// Throws, naming `origin`, if the text is too long, nests too deep or has too many keys.
void check_toml_limits(std::string_view text, const std::string& origin);

}  // namespace qj
