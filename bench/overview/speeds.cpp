#include "overview/speeds.hpp"

#include <algorithm>

#include "io/table.hpp"
#include "io/terminal.hpp"

namespace jitbench {
namespace {

// Null for bf16, whose limit is not measured, and for Winograd's form, which can pass the
// multipliers'.
double Limits::*limit_of(const Result& batch) {
  if (batch.method.served >= Activations::bf16 && batch.method.served != Activations::w8a8)
    return nullptr;
  return batch.method.served == Activations::f32 ? &Limits::fma_gflops : &Limits::integer_dot_gops;
}

// On a busy machine, a product may get a quieter moment than the limit did.
void raise_to_speeds(Limits& limits, const std::vector<FormatSpeed>& speeds) {
  for (const auto& [share, one_row, batch] : speeds) {
    if (one_row)
      limits.read_gb_per_second =
          std::max(limits.read_gb_per_second, one_row->weight_gb_per_second());
    const auto limit = batch ? limit_of(*batch) : nullptr;
    if (limit != nullptr && limits.*limit > 0)
      limits.*limit = std::max(limits.*limit, batch->gflops());
  }
}

std::string percent(double part, double whole) {
  return whole > 0 ? fmt::format("{:.0f}%", 100 * part / whole) : "";
}

Row row_of(const FormatSpeed& speed, const Limits& limits, double all_gigabytes, const char* host) {
  const auto& [share, one_row, batch] = speed;
  const Serving& serving = share->serving;
  const char* place = serving.order == Order::panel ? "prepacked" : "in place";
  Row row = {share->sample.format().name(),
             percent(share->gigabytes(), all_gigabytes),
             batch ? place : fmt::format("left to {}", host),
             host,
             "",
             host,
             ""};
  if (one_row) {
    row[3] = fmt::format("{:.1f}", one_row->weight_gb_per_second());
    row[4] = percent(one_row->weight_gb_per_second(), limits.read_gb_per_second);
  }
  if (batch) {
    row[5] = fmt::format("{:.0f}", batch->gflops());
    if (const auto limit = limit_of(*batch); limit != nullptr && limits.*limit > 0) {
      row[6] = percent(batch->gflops(), limits.*limit) +
               (limit == &Limits::fma_gflops ? " (floats)" : "");
    }
  }
  return row;
}

// What is left to the host counts as running at the limits.
void print_expectation(const std::vector<FormatSpeed>& speeds, const Limits& limits,
                       double gigabytes, bool is_complete) {
  double generated = 0;
  double prompt = 0;
  for (const auto& [share, one_row, batch] : speeds) {
    generated += share->gigabytes() /
                 (one_row ? one_row->weight_gb_per_second() : limits.read_gb_per_second);
    const double gflops = batch ? batch->gflops() : limits.fma_gflops;
    if (gflops > 0) prompt += 2e-9 * (share->weights_a_token - share->output_weights) / gflops;
  }
  if (prompt == 0) return;
  print_line(
      fmt::format("Expect: up to {:.1f} tokens/s generating, at {:.3g} GB each, and {:.0f} reading "
                  "a prompt; {}",
                  1 / generated, gigabytes, 1 / prompt,
                  is_complete ? "long contexts are slower" : "unusable tensors are not counted"));
}

}  // namespace

void print_speeds(const std::vector<FormatSpeed>& speeds, Limits limits,
                  const OverviewWorkload& workload, const char* host) {
  raise_to_speeds(limits, speeds);
  print_line(fmt::format(
      "Limits: it reads {:.1f} GB/s{}", limits.read_gb_per_second,
      limits.integer_dot_gops > 0
          ? fmt::format(", and multiplies {:.0f} GOP/s of 8-bit numbers or {:.0f} of floats",
                        limits.integer_dot_gops, limits.fma_gflops)
          : ""));
  double gigabytes = 0;
  for (const FormatShare& share : workload.formats) gigabytes += share.gigabytes();
  std::vector<Row> rows;
  rows.reserve(speeds.size());
  for (const FormatSpeed& speed : speeds) rows.push_back(row_of(speed, limits, gigabytes, host));
  print_line();
  print_table({{"format"},
               {"of a token's bytes", true},
               {"runs"},
               {"generating GB/s", true},
               {"of limit", true},
               {"prompt GOP/s", true},
               {"of limit", true}},
              rows);
  print_line();
  if (speeds.size() == workload.formats.size())
    print_expectation(speeds, limits, gigabytes, workload.is_complete);
}

}  // namespace jitbench
