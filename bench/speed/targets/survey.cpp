#include "speed/targets/survey.hpp"

#include <algorithm>
#include <cmath>

#include "io/random_operands.hpp"

namespace jitbench {
namespace {

constexpr std::array<quantjit::Shape, 3> kSmallShapes = {{{576, 576}, {1536, 576}, {768, 3072}}};

bool is_core(const Format& format) { return std::ranges::count(kCoreFormats, format.name()) != 0; }

bool is_ggml(const Method& method) { return method.engine.starts_with("ggml"); }
bool is_avx2_ggml(const Method& method) {
  return is_ggml(method) && method.isa == name_of(Isa::avx2);
}
bool is_plain(const Method& method) { return method.order == name_of(Order::row_major); }

}  // namespace

void Survey::record(Figure figure, const Format& format, std::uint64_t m,
                    std::optional<double> value) {
  if (value) samples_.push_back({figure, format.name(), m, *value});
}

void Survey::measure_large(const Format& format, const quantjit::Shape& shape,
                           std::uint64_t threads) {
  const AnyWeights weights = random_weights(format, shape);
  measure_batch(weights, 1, threads);
  measure_batch(weights, kPrefillBatch, threads);
  if (!is_core(format)) return;
  for (const std::uint64_t m : kSmallBatches) measure_batch(weights, m, threads);
  measure_row_times(weights, threads);
}

void Survey::measure_batch(const AnyWeights& weights, std::uint64_t m, std::uint64_t threads) {
  const Format format = weights.format();
  const bool quantized = format.info().block_weights > 1;
  const auto isa = static_cast<Isa>(Context().info().isa);
  const bool decode = m == 1;
  const bool prefill = m == kPrefillBatch;

  struct Comparison {
    Figure figure;
    Race::Lane lane;
    Race::Lanes rivals;
  };
  std::vector<Comparison> comparisons;
  Race race(threads, /*in_cache=*/false);
  const auto add = [&](Order order, Activations mode, Isa cap = Isa::best) {
    return race.add(weights, m, order, mode, cap);
  };
  if (prefill) {
    comparisons.push_back({Figure::exact_of_fma_peak,
                           add(Order::panel, Activations::f32),
                           {race.add(fma_loop(isa, threads))}});
  }
  if (quantized) {
    const Race::Lane panel = add(Order::panel, Activations::i8);
    Race::Lanes peers = race.add_peers(peers_, panel, disagreements_);
    // Slow peers would take most of the time, and only the core formats have a target over ggml
    // alone.
    if (prefill && !is_core(format)) peers = race.withdraw_hopeless(peers);
    comparisons.push_back({Figure::over_peers, panel, peers});
    if (is_core(format) || decode)
      comparisons.push_back({Figure::over_ggml, panel, race.select(peers, is_ggml)});
    if (format.name() == "turbo3") {
      const AnyWeights unrotated =
          random_weights(Format::find("q3_k"), {weights.out(), weights.in()});
      comparisons.push_back({Figure::rotated_of_unrotated,
                             panel,
                             {race.add(unrotated, m, Order::panel, Activations::i8)}});
    }
    if (is_core(format) && (decode || prefill)) {
      const Race::Lanes in_place_rivals =
          decode ? race.select(peers, is_plain) : Race::Lanes{panel};
      comparisons.push_back(
          {decode ? Figure::row_major_over_plain_peers : Figure::row_major_of_panel,
           add(Order::row_major, Activations::i8), in_place_rivals});
      comparisons.push_back(
          {decode ? Figure::input_major_over_plain_peers : Figure::input_major_of_panel,
           add(Order::input_major, Activations::i8), in_place_rivals});
      comparisons.push_back(
          {Figure::avx2_over_avx2_ggml,
           isa == Isa::avx2 ? panel : add(Order::panel, Activations::i8, Isa::avx2),
           race.select(peers, is_avx2_ggml)});
    }
    if (is_core(format) && decode) {
      comparisons.push_back({Figure::exact_over_peers, add(Order::panel, Activations::f32), peers});
      Race::Lanes readers;
      for (LimitLoop& loop : read_loops(threads)) readers.push_back(race.add(std::move(loop)));
      comparisons.push_back({Figure::of_read_bandwidth, panel, readers});
    }
  }
  if (std::ranges::all_of(comparisons, [](const Comparison& c) { return c.rivals.empty(); }))
    return;
  race.run(rounds_);
  for (const auto& [figure, lane, rivals] : comparisons)
    record(figure, format, m, race.ratio(lane, rivals));
}

void Survey::measure_row_times(const AnyWeights& weights, std::uint64_t threads) {
  Race race(threads, /*in_cache=*/false);
  Race::Lanes lanes = {race.add(weights, 1, Order::panel, Activations::i8)};
  for (const std::uint64_t m : kSmallBatches)
    lanes.push_back(race.add(weights, m, Order::panel, Activations::i8));
  race.run(rounds_);
  double least = HUGE_VAL;
  for (std::size_t i = 1; i < lanes.size(); ++i)
    least = std::min(least, *race.ratio(lanes[i], {lanes[i - 1]}));
  record(Figure::row_time_over_next_batch, weights.format(), 0, least);
}

void Survey::measure_small(const Format& format) {
  const AnyWeights large = random_weights(format, {1024, 4096});
  std::vector<std::byte> packed(format.packed_size(Order::panel, {large.out(), large.in()}));
  const Timing prepack = compare({[&] { large.prepack(Order::panel, packed); }}, rounds_)[0];
  record(Figure::prepack_gb_per_second, format, 0, 1e-9 * packed.size() / prepack.median_seconds());
  if (!is_core(format)) return;

  for (const quantjit::Shape& shape : kSmallShapes) {
    if (shape.in % format.info().in_multiple != 0) continue;
    Race race(/*threads=*/1, /*in_cache=*/true);
    const Race::Lane ours =
        race.add(random_weights(format, shape), 1, Order::panel, Activations::i8);
    const Race::Lanes peers = race.add_peers(peers_, ours, disagreements_);
    race.run(rounds_);
    record(Figure::in_cache_over_peers, format, 1, race.ratio(ours, peers));
  }
  if (format.info().in_multiple > 32) return;
  // One panel of one short block takes hardly any arithmetic, so this bounds the overhead.
  Race race(/*threads=*/1, /*in_cache=*/true);
  const Race::Lane call =
      race.add(random_weights(format, {16, 32}), 1, Order::panel, Activations::i8);
  race.run(rounds_);
  record(Figure::call_nanoseconds, format, 1, 1e9 * race.seconds(call));
}

}  // namespace jitbench
