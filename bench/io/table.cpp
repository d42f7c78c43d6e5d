#include "io/table.hpp"

#include <algorithm>

#include "io/terminal.hpp"

namespace jitbench {

void print_table(const std::vector<Column>& columns, std::vector<Row> rows) {
  if (rows.empty()) return;
  std::vector<std::string> lines(rows.size() + 1);
  for (std::size_t c = 0; c < columns.size(); ++c) {
    std::size_t width = 0;
    for (Row& row : rows) {
      row[c] = printable(row[c]);
      width = std::max(width, row[c].size());
    }
    if (width == 0) continue;
    width = std::max(width, columns[c].heading.size());
    for (std::size_t r = 0; r < lines.size(); ++r) {
      const std::string& cell = r == 0 ? columns[c].heading : rows[r - 1][c];
      lines[r] += columns[c].numeric ? fmt::format("{:>{}}  ", cell, width)
                                     : fmt::format("{:<{}}  ", cell, width);
    }
  }
  for (const std::string& line : lines) print_line(line.substr(0, line.find_last_not_of(' ') + 1));
}

}  // namespace jitbench
