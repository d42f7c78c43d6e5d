#include "formats/quantize/fitter.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "formats/quantize/lanes.hpp"

namespace qj {
namespace {

using lanes::Floats;

constexpr int kMostRounds = 8;
constexpr std::size_t kShortRun = 16;
// Levels as close as this gain little from a single trial.
constexpr double kFineGap = 1.0 / 24;
// Below this share of its terms, the spread of the levels is a rounding error.
constexpr double kLeastSpread = 1e-6;
constexpr double kLeastFloatSum = 1e-30;

double square(double value) { return value * value; }

const Fit& better(const Fit& a, const Fit& b) { return b.error < a.error ? b : a; }

// Between the two outermost levels, over half their range.
double relative_gap(const Levels& levels) {
  return std::min(ratio(levels.outer_gap(), levels.highest() / 2 - levels.lowest() / 2), 1.0);
}

// Point i of a sequence that covers [0, 1), and with the other axes a cube, evenly at any length.
double scattered(int i, int axis) {
  constexpr std::array kSteps = {0.8191725134, 0.6710436067, 0.5497004779};
  const double position = 0.5 + i * kSteps[axis];
  return position - static_cast<int>(position);
}

// A line as floats. Under a scale of zero any code would do; all take the one nearest to zero.
struct FloatLine {
  explicit FloatLine(Line line)
      : scale(static_cast<float>(line.scale)),
        offset(static_cast<float>(line.offset)),
        inverse(scale == 0 ? 0 : std::clamp(1 / scale, -FLT_MAX, FLT_MAX)) {}

  Floats position(Floats values) const { return (values - offset) * inverse; }

  float scale;
  float offset;
  float inverse;
};

// Calls add(values, their levels, their importance) along the run.
template <class Add>
void round_run(const Fitter& run, FloatLine line, Add add) {
  run.levels.with_ladder([&](const auto& ladder) {
    const auto round = [&](Floats values, Floats importance) {
      add(values, ladder.round(line.position(values)), importance);
    };
    const std::size_t whole = run.values.size() - run.values.size() % lanes::kCount;
    if (run.importance != nullptr) {
      for (std::size_t i = 0; i < whole; i += lanes::kCount)
        round(lanes::load(&run.values[i]), lanes::load(run.importance + i));
    } else {
      for (std::size_t i = 0; i < whole; i += lanes::kCount)
        round(lanes::load(&run.values[i]), lanes::all(1));
    }
    for (std::size_t i = whole; i < run.values.size(); ++i)
      round(lanes::all(run.values[i]), Floats{run.importance != nullptr ? run.importance[i] : 1});
  });
}

}  // namespace

Fit Fitter::fit(const Bounds& bounds, const Starts& starts) const {
  const Fit covering = cover(bounds);
  if (starts.rounds == 0) {
    const double gap = relative_gap(levels);
    if (gap < kFineGap) return covering;
    // The longer a run, the further its outermost value lies from the rest.
    const double overshoot = values.size() > 2 * kShortRun ? 0.6 : 0.2;
    const double scale = covering.line.scale / (1 + overshoot * gap);
    return refine({scale, covering.offset_for(scale)}, bounds);
  }
  Fit best = fit_near(covering, bounds, starts);
  if (starts.rounds > 1 && !bounds.offsets.is_point()) {
    // A shorter line may also keep either end of the covering one.
    for (const float end : {levels.lowest(), levels.highest()})
      best = better(best, fit_near({covering.line, end}, bounds, starts));
  }
  for (int i = 0; i < starts.far; ++i) best = better(best, refine(far_line(i, covering), bounds));
  // A short run seldom changes its levels after the first correction.
  if (starts.rounds == 1 && values.size() <= kShortRun) return best;
  return better(best, refine(best.line, bounds));
}

// The line of least scale that clips no value.
Fit Fitter::cover(const Bounds& bounds) const {
  const auto& [scales, offsets] = bounds;
  const auto [least, most] = lanes::extremes(values.data(), values.size());
  const double lowest = levels.lowest();
  const double highest = levels.highest();
  const double middle_level = (lowest + highest) / 2;
  const double middle_value = (double{least} + most) / 2;
  // Where the sign is free, it turns the longer side of the levels to the larger values.
  const double free_sign = std::copysign(1.0, (middle_value - offsets.low) * middle_level + 0.0);
  const double sign = scales.high <= 0 ? -1 : scales.low < 0 ? free_sign : 1;

  const double spanning = scales.clamp(sign * (double{most} - least) * ratio(1, highest - lowest));
  const double offset = offsets.clamp(middle_value - spanning * middle_level);
  const double above = std::max(sign * (least - offset), sign * (most - offset));
  const double below = std::min(sign * (least - offset), sign * (most - offset));
  const double needed =
      std::max(above * ratio(1, std::max(highest, 0.0)), below * ratio(1, std::min(lowest, 0.0)));
  return {{scales.clamp(sign * needed), offset}, middle_level};
}

// Shortens `covering` about its mean level, for as long as the shortest line is the best.
Fit Fitter::fit_near(const Fit& covering, const Bounds& bounds, const Starts& starts) const {
  const double gap = relative_gap(levels);
  Fit best{covering.line, covering.mean_level, INFINITY};
  double overshoot = starts.first_overshoot;
  for (int round = 1; round <= kMostRounds; ++round) {
    // Comparing only afterwards lets the processor overlap the trials.
    std::array<Fit, 4> fits;
    for (Fit& fit : fits) {
      const double scale = covering.line.scale / std::max(1 + overshoot * gap, 0.5);
      fit = refine({scale, covering.offset_for(scale)}, bounds);
      overshoot += starts.overshoot_step;
    }
    const Fit& winner = *std::ranges::min_element(fits, {}, &Fit::error);
    const bool is_gaining = &winner == &fits.back() && winner.error < best.error;
    best = better(best, winner);
    if (round >= starts.rounds && !is_gaining) break;
  }
  return best;
}

// Puts some value on some level. Clipping can pay, and so can using only levels that lie close.
Line Fitter::far_line(int index, const Fit& covering) const {
  const double widest = std::clamp(levels.spread(), 4.0, 1024.0);
  const double share = scattered(index, 0);
  const double scale = covering.line.scale * std::pow(4 * widest, share) / 4;
  const auto pick = [&](int axis, auto count) {
    return static_cast<decltype(count)>(scattered(index, axis) * static_cast<double>(count));
  };
  return {scale, values[pick(1, values.size())] - scale * levels.at(pick(2, levels.count())).value};
}

// Rounds by `line`, then moves it to the least squares for those levels.
[[gnu::flatten]] Fit Fitter::refine(Line line, const Bounds& bounds) const {
  line = {bounds.scales.clamp(line.scale), bounds.offsets.clamp(line.offset)};
  const FloatLine rounding(line);
  if (rounding.scale == 0) return {line, 0, squared_error(line)};

  // Unlike sums over the values, those over levels and their misses cannot underflow or cancel.
  struct {
    Floats count, level, miss, level_level, level_miss, miss_miss;
  } sums{};
  const auto add_products = [&](Floats some, Floats level, Floats weight) {
    const Floats miss = rounding.position(some) - level;
    sums.level_level += weight * level * level;
    sums.level_miss += weight * level * miss;
    sums.miss_miss += weight * miss * miss;
  };
  const auto add_all = [&](Floats some, Floats level, Floats weight) {
    add_products(some, level, weight);
    sums.count += weight;
    sums.level += weight * level;
    sums.miss += weight * (rounding.position(some) - level);
  };
  bounds.offsets.is_point() ? round_run(*this, rounding, add_products)
                            : round_run(*this, rounding, add_all);
  const double count = lanes::total(sums.count);
  const double level = lanes::total(sums.level);
  const double miss = lanes::total(sums.miss);
  const double level_level = lanes::total(sums.level_level);
  const double level_miss = lanes::total(sums.level_miss);

  // miss = stretch * level + shift
  Line moved = line;
  if (!bounds.offsets.is_point()) {
    const double spread = count * level_level - square(level);
    const bool stretches = !bounds.scales.is_point() && spread > kLeastSpread * count * level_level;
    const double free_shift =
        stretches ? (level_level * miss - level * level_miss) / spread : miss / count;
    moved.offset = bounds.offsets.clamp(line.offset + line.scale * free_shift);
  }
  const double shift = (moved.offset - line.offset) * rounding.inverse;
  const double unexplained = level_miss - shift * level;
  moved.scale = bounds.scales.clamp(line.scale * (1 + ratio(unexplained, level_level)));
  const double stretch = (moved.scale - line.scale) * rounding.inverse;

  const double remaining = lanes::total(sums.miss_miss) + shift * (shift * count - 2 * miss) +
                           stretch * (stretch * level_level - 2 * unexplained);
  if (!std::isfinite(remaining)) return {line, 0, DBL_MAX};
  return {moved, ratio(level, count), square(line.scale) * remaining};
}

[[gnu::flatten]] double Fitter::squared_error(Line line) const {
  const FloatLine rounding(line);
  // In the order of decoding, so that a huge offset costs the digits that it costs there.
  const auto misses = [&](Floats some, Floats level) {
    return some - (level * rounding.scale + rounding.offset);
  };
  Floats sum{};
  round_run(*this, rounding, [&](Floats some, Floats level, Floats weight) {
    const Floats miss = misses(some, level);
    sum += weight * miss * miss;
  });
  double error = lanes::total(sum);
  if (error > kLeastFloatSum && error <= FLT_MAX) return error;

  // The squares may have overflowed or vanished as floats.
  error = 0;
  round_run(*this, rounding, [&](Floats some, Floats level, Floats weight) {
    const Floats miss = misses(some, level);
    for (std::size_t i = 0; i < lanes::kCount; ++i) error += weight[i] * square(miss[i]);
  });
  return std::isnan(error) ? INFINITY : error;
}

void Fitter::encode(Line line, std::uint32_t* codes) const {
  const auto scale = line.scale == 0 ? INFINITY : static_cast<float>(line.scale);
  const auto offset = static_cast<float>(line.offset);
  std::array<float, 128> positions;  // NOLINT(*-member-init): each is written before it is read
  for (std::size_t first = 0; first < values.size(); first += positions.size()) {
    const std::size_t count = std::min(positions.size(), values.size() - first);
    for (std::size_t i = 0; i < count; ++i) positions[i] = (values[first + i] - offset) / scale;
    levels.encode(std::span(positions).first(count), codes + first);
  }
}

}  // namespace qj
