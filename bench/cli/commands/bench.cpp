#include "cli/commands/commands.hpp"
#include "io/output_file.hpp"
#include "io/progress.hpp"
#include "io/random_operands.hpp"
#include "io/terminal.hpp"
#include "speed/report/charts.hpp"
#include "speed/report/report.hpp"
#include "speed/timing/measure.hpp"

namespace jitbench {
namespace {

struct Matrix {
  Format format;
  quantjit::Shape shape;
};

// Fails at once on a shape that a format cannot have, not minutes into the run.
std::vector<Matrix> list_matrices(const BenchOptions& options) {
  if (options.pairs_shapes && options.n.size() != options.k.size())
    fail("--n and --k pair up into shapes; give as many of each");
  std::vector<Matrix> matrices;
  for (const Format& format :
       find_formats(options.formats.empty() ? Format::names() : options.formats)) {
    for (std::size_t i = 0; i < options.n.size(); ++i) {
      for (std::size_t j = 0; j < options.k.size(); ++j) {
        if (options.pairs_shapes && i != j) continue;
        matrices.push_back({format, {.out = options.n[i], .in = options.k[j]}});
        format.packed_size(Order::row_major, matrices.back().shape);
      }
    }
  }
  return matrices;
}

std::vector<Case> list_cases(const BenchOptions& options) {
  std::vector<Case> cases;
  for (const std::uint64_t m : options.m) {
    for (const Order order : options.orders) {
      for (const Activations mode : options.modes) {
        for (const std::uint64_t threads : options.threads) {
          cases.push_back({m, order, mode, {.isa = options.isa, .threads = threads}});
        }
      }
    }
  }
  return cases;
}

}  // namespace

void run(const BenchOptions& options) {
  const std::vector<Matrix> matrices = list_matrices(options);
  const std::vector<Case> cases = list_cases(options);
  const std::vector<std::filesystem::path> inputs(options.formats.begin(), options.formats.end());
  const Report report(options.report, inputs);
  std::optional<OutputFile> chart;
  if (!options.chart.empty()) chart.emplace(options.chart, inputs);
  const Harness harness{.rounds = options.rounds,
                        .in_cache = options.in_cache,
                        .peers = Peer::load_all(options.peers),
                        .against_defaults = !options.report.empty()};

  Measurements measurements;
  Progress progress("timing cases", matrices.size() * cases.size());
  for (const auto& [format, shape] : matrices) {
    const AnyWeights weights = random_weights(format, shape);
    for (const Case& timed : cases) {
      harness.measure(weights, timed, measurements);
      progress.advance();
    }
  }
  (options.json ? print_result_json : print_result_table)(measurements.results);
  report.write(measurements.results, options.isa);
  if (chart) {
    chart->write(bar_chart(measurements.results));
    chart->commit();
  }
  require_agreement(measurements.disagreements);
}

}  // namespace jitbench
