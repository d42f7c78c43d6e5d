#pragma once

#include <string>
#include <vector>

namespace jitbench {

struct Column {
  std::string heading;
  bool numeric = false;  // aligned to the right
};

using Row = std::vector<std::string>;

// Prints aligned columns to stdout, leaving out those that are empty in every row.
void print_table(const std::vector<Column>& columns, std::vector<Row> rows);

}  // namespace jitbench
