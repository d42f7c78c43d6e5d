#include "io/table.hpp"
#include "io/terminal.hpp"
#include "speed/timing/result.hpp"

namespace jitbench {
namespace {

std::string decimal(std::optional<double> value, int digits) {
  return value ? fmt::format("{:.{}f}", *value, digits) : "";
}

}  // namespace

void print_result_table(const std::vector<Result>& results) {
  std::vector<Row> rows;
  for (const Result& result : results) {
    const Method& method = result.method;
    rows.push_back({method.engine, result.format, std::to_string(result.n),
                    std::to_string(result.k), std::to_string(result.m), method.order, method.isa,
                    method.activations, std::to_string(result.threads), decimal(result.gflops(), 1),
                    decimal(result.weight_gb_per_second(), 2), decimal(1e6 * result.seconds, 1),
                    decimal(method.first_use_ms, 1), decimal(result.vs_defaults, 2),
                    decimal(result.vs_best_peer, 2)});
  }
  print_table({{"engine"},
               {"format"},
               {"N", true},
               {"K", true},
               {"M", true},
               {"order"},
               {"isa"},
               {"act"},
               {"threads", true},
               {"GFLOP/s", true},
               {"GB/s", true},
               {"us/call", true},
               {"first use ms", true},
               {"vs defaults", true},
               {"vs best peer", true}},
              rows);
}

}  // namespace jitbench
