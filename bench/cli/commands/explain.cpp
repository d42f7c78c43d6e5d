#include <fmt/format.h>
#include <fmt/ranges.h>

#include "authoring/byte_map.hpp"
#include "authoring/element.hpp"
#include "cli/commands/authoring.hpp"
#include "io/output_file.hpp"
#include "io/table.hpp"
#include "io/terminal.hpp"

namespace jitbench {
namespace {

using quantjit::Field;
using quantjit::Lowering;

void print_indented(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) print_line("  " + line);
}

std::string cost_text(const Lowering& lowering) {
  std::vector<std::string> costs;
  for (const qj_function_info& function : lowering.functions()) {
    costs.push_back(
        fmt::format("{:.3f} {}{}", function.instructions_per_weight, function.name,
                    function.rows > 1 ? fmt::format(" ({} rows of x)", function.rows) : ""));
  }
  return fmt::to_string(fmt::join(costs, " + "));
}

std::string fields_text(const Format& format, const Lowering& lowering) {
  std::vector<std::string> fast;
  std::vector<std::string> general;
  for (const Field& field : Field::all_of(format)) {
    const std::string steps = lowering.general_steps(field);
    if (steps.empty()) {
      fast.emplace_back(field.info().name);
    } else {
      general.push_back(fmt::format("{} ({})", field.info().name, steps));
    }
  }
  std::vector<std::string> lists;
  if (!fast.empty()) lists.push_back(fmt::format("fast: {}", fmt::join(fast, ", ")));
  if (!general.empty()) lists.push_back(fmt::format("general: {}", fmt::join(general, ", ")));
  return fmt::to_string(fmt::join(lists, "; "));
}

void print_lowerings(const Format& format, Activations mode, const ExplainOptions& options) {
  std::vector<Row> rows;
  for (const Order order : options.orders) {
    const Lowering lowering(format, order, {options.isa, mode, options.m});
    if (rows.empty()) {
      print_line();
      print_line(fmt::format("Lowering for {} activations, {}, M = {}", name_of(mode),
                             qj_isa_name(lowering.info().isa), options.m));
      print_indented(lowering.info().arithmetic);
    }
    rows.push_back({name_of(order), cost_text(lowering), fields_text(format, lowering)});
  }
  print_table({{"order"}, {"instructions a weight"}, {"fields"}}, rows);
}

}  // namespace

void run(const ExplainOptions& options) {
  const Format format = find_format(options.format);
  const ByteMap map = map_bytes(format, options.element);
  if (options.svg) {
    OutputFile file(*options.svg, {options.format});
    file.write(draw_svg(map));
    file.commit();
  }
  print_verbatim(draw_text(map, stdout_takes_colour()));
  if (options.element) {
    print_line();
    print_element(format, *options.element);
  }
  for (const Activations mode : options.modes) print_lowerings(format, mode, options);
}

}  // namespace jitbench
