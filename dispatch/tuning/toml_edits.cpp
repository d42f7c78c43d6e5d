#include "dispatch/tuning/toml_edits.hpp"

#include <algorithm>
#include <sstream>

namespace qj {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string line_end_of(const std::string& text) {
  return text.find("\r\n") != std::string::npos ? "\r\n" : "\n";
}

std::size_t next_line(const std::string& text, std::size_t offset) {
  return std::min(text.find('\n', offset), text.size() - 1) + 1;
}

// The parser counts characters, not bytes, and from 1.
std::size_t offset_of(const std::string& text, toml::source_position position) {
  std::size_t offset = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
  for (toml::source_index line = 1; line < position.line; ++line) offset = next_line(text, offset);
  for (toml::source_index column = 1; column < position.column && offset < text.size(); ++column) {
    ++offset;
    while (offset < text.size() && (text[offset] & 0xC0) == 0x80) ++offset;
  }
  return offset;
}

toml::source_index last_line_of(const toml::node& node) {
  const toml::table* table = node.as_table();
  if (table == nullptr || table->is_inline()) return node.source().end.line;
  toml::source_index last = node.source().begin.line;
  for (const auto& [key, member] : *table) last = std::max(last, last_line_of(member));
  return last;
}

void end_last_line(std::string& text) {
  if (!text.empty() && !text.ends_with('\n')) text += line_end_of(text);
}

}  // namespace

std::string toml_text(const toml::table& document) {
  std::ostringstream text;
  text << toml::toml_formatter(document, toml::format_flags::none) << '\n';
  return text.str();
}

std::string with_integer(std::string text, const toml::table& table, std::string_view key,
                         int value) {
  if (const toml::node* old = table.get(key)) {
    if (old->value<int>() == value) return text;
    const std::size_t first = offset_of(text, old->source().begin);
    return text.replace(first, offset_of(text, old->source().end) - first, std::to_string(value));
  }
  const toml::key* last = nullptr;
  for (const auto& [name, member] : table) {
    if (last == nullptr || last->source().begin < name.source().begin) last = &name;
  }
  const std::string member = fmt::format("{} = {}", key, value);
  if (table.is_inline()) {
    return last == nullptr
               ? text.insert(offset_of(text, table.source().begin) + 1, " " + member + " ")
               : text.insert(offset_of(text, table.get(*last)->source().end), ", " + member);
  }
  // It starts as the line before it does: with that one's indentation, and its dotted key.
  std::string start;
  if (last != nullptr) {
    const std::size_t first = offset_of(text, {last->source().begin.line, 1});
    start = text.substr(first, offset_of(text, last->source().begin) - first);
  }
  const toml::source_position below = {last_line_of(table) + 1, 1};
  if (offset_of(text, below) == text.size()) end_last_line(text);
  return text.insert(offset_of(text, below), start + member + line_end_of(text));
}

std::string with_commented_out(const std::string& text, const toml::table& table) {
  std::size_t offset = offset_of(text, {table.source().begin.line, 1});
  const toml::source_index last = last_line_of(table);
  std::string edited = text.substr(0, offset);
  for (toml::source_index line = table.source().begin.line; line <= last; ++line) {
    const std::size_t end = next_line(text, offset);
    edited += "# " + text.substr(offset, end - offset);
    offset = end;
  }
  return edited + text.substr(offset);
}

std::string with_appended(std::string text, const toml::table& document) {
  end_last_line(text);
  const std::string line_end = line_end_of(text);
  if (!text.empty()) text += line_end;
  std::istringstream lines(toml_text(document));
  for (std::string line; std::getline(lines, line);) text += line + line_end;
  return text;
}

}  // namespace qj
