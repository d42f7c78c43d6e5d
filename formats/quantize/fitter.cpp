#include "formats/quantize/fitter.hpp"

#include <cmath>

#include "formats/quantize/lanes.hpp"

namespace qj {
namespace {

// A trial puts the outermost value this many gaps beyond the outermost level.
constexpr float kFirstOvershoot = -0.35F;
constexpr float kOvershootStep = 0.4F;
// Another round of trials follows only if the last of a round was the best.
constexpr int kTrialsPerRound = 4;
constexpr int kMostRounds = 8;
constexpr std::size_t kShortRun = 16;
// Levels as close as this gain little from a single trial.
constexpr float kFineGap = 1.0F / 24;

// Below this share of its terms, the spread of the levels is a rounding error.
constexpr double kLeastSpread = 1e-6;
// Where a few values matter most, the best line may lie anywhere, so trials are many and close.
constexpr float kFirstWeightedOvershoot = -1;
constexpr float kWeightedStep = 0.2F;
constexpr int kWeightedTrials = 16;

// Sums over levels and their misses, weighted by importance. Unlike sums over the values, these
// cannot underflow or cancel.
struct Sums {
  double count;
  double level;
  double miss;
  double level_level;
  double level_miss;
  double miss_miss;
};

// The inverse of a subnormal scale would overflow.
template <class Values>
Values position_on(Line line, Values values) {
  return (values - line.offset) / line.scale;
}

template <bool kWeighted, class AnyLadder>
Sums sum_up(const AnyLadder& ladder, Fitter::Run run, std::size_t length, Line line) {
  lanes::Floats count{}, levels{}, misses{}, level_level{}, level_miss{}, miss_miss{};
  const auto add = [&](lanes::Floats position, lanes::Floats level, lanes::Floats importance) {
    const lanes::Floats miss = position - level;
    const lanes::Floats weighted_level = kWeighted ? importance * level : level;
    const lanes::Floats weighted_miss = kWeighted ? importance * miss : miss;
    count += importance;
    levels += weighted_level;
    misses += weighted_miss;
    level_level += weighted_level * level;
    level_miss += weighted_level * miss;
    miss_miss += weighted_miss * miss;
  };
  std::size_t i = 0;
  for (; i + lanes::kCount <= length; i += lanes::kCount) {
    const lanes::Floats position = position_on(line, lanes::load(run.values + i));
    add(position, ladder.round(position),
        kWeighted ? lanes::load(run.importance + i) : lanes::Floats{});
  }
  for (; i < length; ++i) {
    const float position = position_on(line, run.values[i]);
    add(lanes::Floats{position}, lanes::Floats{ladder.value(ladder.rank(position))},
        lanes::Floats{kWeighted ? run.importance[i] : 0});
  }
  using lanes::total;
  return {kWeighted ? total(count) : static_cast<double>(length),
          total(levels),
          total(misses),
          total(level_level),
          total(level_miss),
          total(miss_miss)};
}

Sums sum_up(const Levels& levels, Fitter::Run run, std::size_t length, Line line) {
  return levels.with_ladder([&](const auto& ladder) {
    return run.importance != nullptr ? sum_up<true>(ladder, run, length, line)
                                     : sum_up<false>(ladder, run, length, line);
  });
}

double square(double value) { return value * value; }

float relative_gap(const Levels& levels) {
  const float half_range = levels.highest() / 2 - levels.lowest() / 2;
  return std::min(levels.outer_gap() / half_range, 1.0F);
}

}  // namespace

Fitter::Fitter(const Levels& levels, std::size_t length, Effort effort)
    : levels_(levels),
      length_(length),
      effort_(effort),
      relative_gap_(relative_gap(levels)),
      positions_(length) {}

Fit Fitter::fit_weighted(Run run, const Fit& covering, Interval scales, Interval offsets) const {
  // With a free offset, a shorter line may keep either end of the covering one, or its middle.
  const std::array pivots = {covering.mean_level, levels_.lowest(), levels_.highest()};
  Trial best{covering, INFINITY};
  const auto try_line = [&](Line line) {
    const Trial trial = refine(run, line, scales, offsets);
    if (trial.squared_error < best.squared_error) best = trial;
  };
  for (const float pivot : std::span(pivots).first(offsets.is_point() ? 1 : pivots.size())) {
    for (int step = 0; step < kWeightedTrials; ++step) {
      const float overshoot = kFirstWeightedOvershoot + kWeightedStep * static_cast<float>(step);
      const float scale = covering.line.scale / std::max(1 + overshoot * relative_gap_, 0.5F);
      try_line(
          {scale, static_cast<float>(offsets.clamp(Fit{covering.line, pivot}.offset_for(scale)))});
      if (offsets.is_point() && scales.has_sign_of(-scale))
        try_line({-scale, covering.line.offset});
    }
  }
  try_line(best.fit.line);
  return best.fit;
}

Fit Fitter::fit(Run run, Interval scales, Interval offsets) const {
  const Fit covering = cover(run.values, scales, offsets);
  if (run.importance != nullptr) return fit_weighted(run, covering, scales, offsets);
  const auto try_overshoot = [&](float overshoot) {
    const float scale = covering.line.scale / (1 + overshoot * relative_gap_);
    const auto offset = static_cast<float>(offsets.clamp(covering.offset_for(scale)));
    return refine(run, {scale, offset}, scales, offsets);
  };
  if (effort_ == Effort::single_trial) {
    // The longer a run, the further its outermost value lies from the rest.
    return relative_gap_ < kFineGap ? covering
                                    : try_overshoot(length_ > 2 * kShortRun ? 0.6F : 0.2F).fit;
  }
  Trial best{covering, INFINITY};
  float overshoot = kFirstOvershoot;
  for (int round = 0; round < kMostRounds; ++round) {
    // Comparing only afterwards lets the processor overlap the trials.
    std::array<Trial, kTrialsPerRound> trials;
    for (Trial& trial : trials) {
      trial = try_overshoot(overshoot);
      overshoot += kOvershootStep;
    }
    const Trial& winner = *std::ranges::min_element(trials, {}, &Trial::squared_error);
    if (!(winner.squared_error < best.squared_error)) break;
    best = winner;
    if (&winner != &trials.back()) break;
  }
  // A short run seldom changes its levels after the first correction.
  if (length_ <= kShortRun) return best.fit;
  const Trial again = refine(run, best.fit.line, scales, offsets);
  return again.squared_error < best.squared_error ? again.fit : best.fit;
}

double Fitter::squared_error(Run run, Line line) const {
  if (line.scale == 0) {
    double sum = 0;
    for (std::size_t i = 0; i < length_; ++i)
      sum +=
          square(run.values[i] - line.offset) * (run.importance != nullptr ? run.importance[i] : 1);
    return sum;
  }
  return square(line.scale) * sum_up(levels_, run, length_, line).miss_miss;
}

void Fitter::encode(const float* values, Line line, std::uint32_t* codes) {
  // Under a scale of zero any code would do; take the one nearest to zero.
  if (line.scale == 0) line.scale = INFINITY;
  std::size_t i = 0;
  for (; i + lanes::kCount <= length_; i += lanes::kCount) {
    const lanes::Floats positions = position_on(line, lanes::load(values + i));
    std::memcpy(&positions_[i], &positions, sizeof positions);
  }
  for (; i < length_; ++i) positions_[i] = position_on(line, values[i]);
  levels_.encode(positions_, codes);
}

Fit Fitter::cover(const float* values, Interval scales, Interval offsets) const {
  const auto [least, most] = lanes::extremes(values, length_);
  const double lowest = levels_.lowest();
  const double highest = levels_.highest();
  const double middle_level = (lowest + highest) / 2;
  const double middle_value = (double{least} + most) / 2;
  // Where the sign is free, it turns the longer side of the levels to the larger values.
  const bool negative =
      scales.high <= 0 || (scales.low < 0 && (middle_value - offsets.low) * middle_level < 0);
  const double sign = negative ? -1 : 1;

  const double spanning = scales.clamp(sign * (double{most} - least) / (highest - lowest));
  const double offset = offsets.clamp(middle_value - spanning * middle_level);
  const double above = negative ? offset - least : most - offset;
  const double below = negative ? offset - most : least - offset;
  const double needed =
      std::max({highest > 0 ? above / highest : 0, lowest < 0 ? below / lowest : 0, 0.0});
  return {{static_cast<float>(scales.clamp(sign * needed)), static_cast<float>(offset)},
          static_cast<float>(middle_level)};
}

// Rounds by `line`, then moves it to the least squares for those levels.
Fitter::Trial Fitter::refine(Run run, Line line, Interval scales, Interval offsets) const {
  if (line.scale == 0) return {{line}, INFINITY};
  const Sums sums = sum_up(levels_, run, length_, line);
  const double count = sums.count;
  const double inverse_scale = 1.0 / line.scale;

  // miss = stretch * level + shift
  double offset = line.offset;
  const double spread = count * sums.level_level - square(sums.level);
  if (!offsets.is_point() && spread > kLeastSpread * count * sums.level_level) {
    const double moment = sums.level_level * sums.miss - sums.level * sums.level_miss;
    offset = offsets.clamp(offset + line.scale * moment / spread);
  }
  const double shift = (offset - line.offset) * inverse_scale;
  const double unexplained = sums.level_miss - shift * sums.level;
  const double free_stretch = sums.level_level > 0 ? unexplained / sums.level_level : 0;
  const double scale = scales.clamp(line.scale * (1 + free_stretch));
  const double stretch = scale * inverse_scale - 1;

  const double remaining = sums.miss_miss + shift * (shift * count - 2 * sums.miss) +
                           stretch * (stretch * sums.level_level - 2 * unexplained);
  const Line moved{static_cast<float>(scale), static_cast<float>(offset)};
  return {{moved, static_cast<float>(sums.level / count)}, square(line.scale) * remaining};
}

}  // namespace qj
