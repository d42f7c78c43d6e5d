#include <algorithm>
#include <numeric>
#include <random>

#include "cli/commands/commands.hpp"
#include "io/progress.hpp"
#include "io/random_operands.hpp"
#include "io/table.hpp"
#include "io/terminal.hpp"
#include "speed/timing/compare.hpp"

namespace jitbench {
namespace {

// Each call gets other choices, so that its experts come from memory.
constexpr std::uint64_t kRoutings = 64;

std::vector<std::int32_t> random_choices(const ExpertsOptions& options, std::uint64_t tokens) {
  std::mt19937 random(1);
  std::vector<std::int32_t> all(options.shape.experts);
  std::iota(all.begin(), all.end(), 0);
  std::vector<std::int32_t> choices;
  for (std::uint64_t token = 0; token < tokens; ++token)
    std::ranges::sample(all, std::back_inserter(choices), options.chosen, random);
  return choices;
}

// The baseline is one matrix, as tall as the experts in use, and with their mean number of rows.
Row race_experts(const ExpertsOptions& options, const Context& context, const AnyWeights& experts,
                 const AnyWeights& dense, std::uint64_t tokens) {
  const std::uint64_t slots = tokens * options.chosen;
  const std::uint64_t used = std::min(slots, experts.experts());
  const std::uint64_t rows = slots / used;
  const std::vector<std::int32_t> choices = random_choices(options, kRoutings * tokens);
  const std::vector<float> x = random_activations(tokens, experts.in());
  std::vector<float> y(slots * experts.out());
  std::uint64_t turn = 0;
  const auto routed = [&] {
    context.matmulWT(x, experts, y,
                     {.activations = options.mode,
                      .chosen = options.chosen,
                      .experts = std::span(choices).subspan(++turn % kRoutings * slots, slots)});
  };
  const auto plain = [&] {
    const std::uint64_t out = used * experts.out();
    context.matmulWT(std::span(x).first(rows * experts.in()),
                     dense.rows(++turn % (dense.out() / out) * out, out),
                     std::span(y).first(rows * out), options.mode);
  };
  const std::vector<Timing> timings =
      compare({routed, plain}, options.rounds, {.seconds_per_turn = 0.1});
  const double seconds = timings[0].median_seconds();
  return {experts.format().name(), std::to_string(tokens), fmt::format("{:.3f}", 1e3 * seconds),
          fmt::format("{:.1f}", 2e-9 * slots * experts.out() * experts.in() / seconds),
          fmt::format("{:.2f}", timings[0].speedup_over(timings[1]) * slots / (rows * used))};
}

}  // namespace

void run(const ExpertsOptions& options) {
  const quantjit::Shape& shape = options.shape;
  if (options.chosen > shape.experts) fail("--chosen is among the --experts; give fewer");
  const Context context(options.context);
  note_profile_problems(context.info());
  std::vector<Row> rows;
  Progress progress("timing experts", options.formats.size() * options.tokens.size());
  for (const Format& format : find_formats(options.formats)) {
    const AnyWeights stored = random_weights(format, {shape.experts * shape.out, shape.in});
    const AnyWeights dense = context.prepack(stored, Order::panel);
    const AnyWeights experts =
        context.prepack(AnyWeights(format, Order::row_major, shape, stored.bytes()), Order::panel);
    for (const std::uint64_t tokens : options.tokens) {
      rows.push_back(race_experts(options, context, experts, dense, tokens));
      progress.advance();
    }
  }
  print_table({{"format"}, {"tokens", true}, {"ms", true}, {"GFLOP/s", true}, {"x dense", true}},
              rows);
}

}  // namespace jitbench
