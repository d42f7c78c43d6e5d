#include <fmt/format.h>

#include "authoring/byte_map.hpp"
#include "cli/commands/authoring.hpp"
#include "io/table.hpp"
#include "io/terminal.hpp"

namespace jitbench {

void run(const FormatsOptions& options) {
  if (options.format) return print_text(find_format(*options.format).info().descriptor);

  std::vector<Row> rows;
  for (const std::string& name : Format::names()) {
    const Format format = Format::find(name);
    const qj_format_info info = format.info();
    const auto if_any = [](std::uint64_t count) { return count != 0 ? fmt::to_string(count) : ""; };
    rows.push_back({info.name, fmt::format("{:.3f}", bits_per_weight(info)),
                    fmt::to_string(info.block_weights), fmt::to_string(info.block_bytes),
                    info.gguf_type >= 0 ? fmt::to_string(info.gguf_type) : "-",
                    if_any(info.row_header_bytes), if_any(info.rotation)});
  }
  print_table({{"format"},
               {"bits/weight", true},
               {"block weights", true},
               {"block bytes", true},
               {"GGUF id", true},
               {"header bytes", true},
               {"rotation", true}},
              rows);
}

}  // namespace jitbench
