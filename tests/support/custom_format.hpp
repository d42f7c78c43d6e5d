// Formats for a test, from an expression and a list of fields.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "support/helpers.hpp"

namespace test {

struct FieldSpec {
  std::string name;
  int width;
  int entries;  // in a block; 0 puts one in the row header
  std::string meaning = "type = 'uint'";
};

// A format whose fields lie one after another, each from the start of a byte.
inline Format custom(const std::string& value, const std::vector<FieldSpec>& specs,
                     int weights = 64) {
  int block_bytes = 0;
  int header_bytes = 0;
  std::string fields;
  for (const FieldSpec& spec : specs) {
    int& bytes = spec.entries == 0 ? header_bytes : block_bytes;
    const int count = std::max(spec.entries, 1);
    fields += fmt::format(
        "[field.{0}]\n{1}\nscope = '{2}'\nbits = [{{byte = {3}, width = {4}, repeat = [[{5}, "
        "{4}]]}}]\n",
        spec.name, spec.meaning, spec.entries == 0 ? "row" : "block", bytes, spec.width, count);
    bytes += count * spec.width / 8;
  }
  return Format::parse(fmt::format(
      "version = 1\nname = 'custom'\nblock_weights = {}\nblock_bytes = {}\nrow_header_bytes = {}\n"
      "value = '{}'\n{}",
      weights, block_bytes, header_bytes, value, fields));
}

inline FieldSpec typed(const std::string& name, const std::string& type, int width, int entries) {
  return {name, width, entries, "type = '" + type + "'"};
}

inline FieldSpec half(const std::string& name, int entries = 1) {
  return typed(name, "f16", 16, entries);
}

}  // namespace test
