// Changes to the text of a TOML file that leave the rest of it as its author typed it. Each takes
// nodes that were parsed from that text. TOML has layouts that they do not suit, so parse the
// result.
#pragma once

#include <string>

#include "formats/toml/toml_reader.hpp"

namespace qj {

std::string toml_text(const toml::table& document);

// Sets or adds a member of `table`, whose key needs no quotes.
std::string with_integer(std::string text, const toml::table& table, std::string_view key,
                         int value);
// Turns the lines of `table` into comments.
std::string with_commented_out(const std::string& text, const toml::table& table);
std::string with_appended(std::string text, const toml::table& document);

}  // namespace qj
