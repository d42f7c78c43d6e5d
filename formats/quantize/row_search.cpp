#include "formats/quantize/row_search.hpp"

#include <algorithm>
#include <cfloat>
#include <climits>
#include <cmath>

namespace qj {
namespace {

using Role = Dial::Role;

// A scan goes at most this many times as far as the values need.
constexpr double kMaxScanRatio = 4096;

double ratio(double wanted, double chosen) { return chosen == 0 ? 0 : wanted / chosen; }

// Point i of `count` that are evenly spaced from -1/2 to 1/2.
double centered(int i, int count) { return (i + 0.5) / count - 0.5; }

std::array<Level, 2> levels_around(const Dial& dial, double value) {
  return dial.levels.around(
      std::isnan(value) ? 0 : static_cast<float>(Interval{-FLT_MAX, FLT_MAX}.clamp(value)));
}

Setting turned(Setting setting, const Dial& dial, Level level) {
  if (dial.role == Role::selector)
    setting.variant |= (level.code << dial.variant_shift) & dial.variant_bits;
  if (dial.role == Role::scale) setting.scale *= level.value;
  if (dial.role == Role::offset || dial.shared) setting.offset *= level.value;
  return setting;
}

std::size_t stage_of(const Dial& dial) { return dial.freedom == Freedom::scale_and_offset ? 0 : 1; }

}  // namespace

RowSearch::RowSearch(const Method& method, std::size_t in)
    : method_(method),
      dials_(method.search->dials),
      segment_length_(std::min(method.segment(), in)),
      segment_count_(in / segment_length_),
      surveyor_(method, in),
      trials_(dials_.size()),
      settled_(segment_count_),
      codes_(in) {
  for (const Dial& dial : dials_) {
    fits_[stage_of(dial)].resize(segment_count_);
    taken_.emplace_back(segment_count_ / segments_in(dial));
  }
}

void RowSearch::quantize(std::span<const float> stored, std::span<const float> importance,
                         std::uint8_t* bytes) {
  surveyor_.load(stored);
  if (!importance.empty()) surveyor_.weigh(importance);
  const std::size_t step = segments_in(dials_[0]);
  for (std::size_t first = 0; first < segment_count_; first += step) {
    for (round_ = 0; round_ < method_.search->rounds; ++round_) {
      settle({0, first, first + step, {method_.scale.constant, method_.offset.constant}});
    }
  }
  method_.levels().write(codes_, bytes);
  for (std::size_t i = 0; i < dials_.size(); ++i) {
    std::ranges::transform(taken_[i], codes_.begin(), &Level::code);
    dials_[i].levels.write(std::span(codes_).first(taken_[i].size()), bytes);
  }
}

double RowSearch::squared_error() const {
  double sum = 0;
  for (std::size_t i = 0; i < segment_count_; ++i) sum += surveyor_.error(i, settled_[i]);
  return sum;
}

std::size_t RowSearch::segments_in(const Dial& dial) const {
  return dial.span == kWholeRow ? segment_count_ : dial.span / segment_length_;
}

// The runs of the next dial. After the last dial there is one: a segment.
template <class Action>
void RowSearch::for_each_inner(const Run& run, Level level, Action action) {
  const Setting chosen = turned(run.chosen, dials_[run.dial], level);
  const std::size_t next = run.dial + 1;
  const std::size_t step = run.end - run.first == 1 ? 1 : segments_in(dials_[next]);
  for (std::size_t first = run.first; first < run.end; first += step) {
    if (!action(Run{next, first, first + step, chosen})) return;
  }
}

void RowSearch::settle(const Run& run) {
  if (run.dial == dials_.size()) {
    settled_[run.first] = run.chosen;
    return surveyor_.encode(run.first, run.chosen, &codes_[run.first * segment_length_]);
  }
  const Dial& dial = dials_[run.dial];
  const Level best = search(run, method_.search->survey, INT_MAX, dial.scan).level;
  taken_[run.dial][run.first / segments_in(dial)] = best;
  for_each_inner(run, best, [&](const Run& inner) {
    settle(inner);
    return true;
  });
}

double RowSearch::try_out(const Run& run) {
  if (run.dial == dials_.size()) return surveyor_.error(run.first, run.chosen);
  return search(run, method_.search->trial_survey, kGuessedFits, dials_[run.dial].trial_scan).error;
}

const RowSearch::Trial& RowSearch::search(const Run& run, SurveyEffort survey, int most_fits,
                                          ScanEffort effort) {
  const Dial& dial = dials_[run.dial];
  Trials& trials = trials_[run.dial];
  trials.all.clear();
  for (std::size_t segment = run.first; dial.needs_survey && segment < run.end; ++segment) {
    surveyor_.survey(segment, dial, run.chosen, survey, fits_[stage_of(dial)][segment]);
  }
  if (dial.role != Role::selector) try_guesses(run, most_fits);
  if (round_ > 0) try_level(run, taken_[run.dial][run.first / segments_in(dial)]);
  if (dial.role == Role::selector || dial.levels.count() <= effort.trials()) {
    for (std::int64_t i = 0; i < dial.levels.count(); ++i) try_level(run, dial.levels.at(i));
  } else if (effort.trials() > 0) {
    dial.role == Role::scale ? scan_scales(run, effort) : scan_offsets(run, effort);
    zoom(run, effort);
  }
  return trials.best;
}

void RowSearch::try_level(const Run& run, Level level) {
  Trials& trials = trials_[run.dial];
  const auto place = std::ranges::lower_bound(trials.all, level.value, {}, &Trial::value);
  if (place != trials.all.end() && place->level.value == level.value) return;
  const bool is_first = trials.all.empty();
  if (!is_first && trials.best.error == 0) return;
  Trial trial{level, 0};
  for_each_inner(run, level, [&](const Run& inner) {
    trial.error += try_out(inner);
    // One that has lost by this much is not worth zooming in on either.
    return is_first || trial.error < 2 * trials.best.error;
  });
  trials.all.insert(place, trial);
  if (is_first || trial.error < trials.best.error) trials.best = trial;
}

void RowSearch::try_nearest(const Run& run, double value) {
  try_level(run, levels_around(dials_[run.dial], value)[0]);
}

void RowSearch::try_around(const Run& run, double value) {
  const Dial& dial = dials_[run.dial];
  const auto [nearest, other] = levels_around(dial, value);
  // The later dials can make up for too much, but not for too little.
  const bool suffices = dial.is_last || std::abs(nearest.value) >= std::abs(value);
  if (suffices || dial.guesses_both_sides()) try_level(run, nearest);
  if (!suffices || dial.guesses_both_sides()) try_level(run, other);
}

// Tries the levels that the fits ask for, and at least one.
void RowSearch::try_guesses(const Run& run, int most_fits) {
  const Dial& dial = dials_[run.dial];
  const Trials& trials = trials_[run.dial];
  if (dial.follows_one_fit) {
    int tried = 0;
    for (const RatedSetting& fit : fits(run, run.first)) {
      if (!is_open(run, fit.setting)) continue;
      // A stored line is seldom better than the fit that it comes near.
      const bool is_beaten = tried > 0 && fit.error >= trials.best.error;
      if (tried++ == most_fits || (is_beaten && most_fits == kGuessedFits)) break;
      try_around(run, wanted_product(run, fit.setting));
    }
  } else {
    for (const double sign : {1, -1}) {
      if (!Interval{dial.levels.lowest(), dial.levels.highest()}.has_sign_of(sign)) continue;
      if (dial.role == Role::scale) {
        try_around(run, wanted_by_all(run, sign, 0));
        continue;
      }
      for (const double turn : {1, -1}) {
        if (!dial.open_scales.has_sign_of(turn)) continue;
        try_around(run, wanted_by_all(run, sign, turn * run.chosen.scale));
      }
    }
  }
  if (trials.all.empty()) try_nearest(run, 0);
  if (!dial.shared || dial.freedom != Freedom::scale_and_offset) return;
  const double for_offsets = wanted_by_offsets(run);
  if (std::abs(for_offsets) > std::abs(trials.best.level.value)) try_around(run, for_offsets);
}

void RowSearch::scan_scales(const Run& run, ScanEffort effort) {
  const Dial& dial = dials_[run.dial];
  const Levels& levels = method_.variants[run.chosen.variant];
  const Interval values = surveyor_.range(run.first, run.end);
  const double offset = dial.freedom == Freedom::scale ? run.chosen.offset : 0;
  const double largest = Interval{values.low - offset, values.high - offset}.magnitude();
  const double reaching = ratio(
      largest, run.chosen.scale * dial.later_scales.magnitude() * method_.level_range.magnitude());
  scan_magnitudes(run, reaching, 4, levels.spread() * dial.later_spread, effort);
}

void RowSearch::scan_offsets(const Run& run, ScanEffort effort) {
  const Dial& dial = dials_[run.dial];
  const Interval values = surveyor_.range(run.first, run.end);
  Setting fit = fits(run, run.first)[0].setting;
  fit.offset = 1;
  const double per_value = std::abs(wanted_product(run, fit)) / dial.later_offsets.magnitude();
  const double gap = std::abs(fit.scale) * method_.variants[fit.variant].outer_gap();
  const double guess = trials_[run.dial].best.value();
  if (!dial.is_last) {
    // Offsets far below the values still bring them nearer to the levels.
    const double reaching =
        std::max({values.magnitude() * per_value, gap * per_value, std::abs(guess)});
    return scan_magnitudes(run, reaching / 4, 64, 4 * dial.later_spread, effort);
  }
  // It matters in proportion to the values, however small it is itself.
  const double width = std::max(values.high - values.low, gap) * per_value;
  if (effort.far > 0) try_nearest(run, 0);
  const int each = (effort.far - 1) / 2;
  for (int i = 0; i < each; ++i) {
    try_nearest(run, guess + 1.5 * width * centered(i, each));
    try_nearest(run, width * centered(i, each) * std::abs(centered(i, each)) * 4);
  }
  const double best = trials_[run.dial].best.value();
  for (int i = 0; i < effort.near; ++i) {
    try_nearest(run, best + width * std::min(0.025 * effort.near, 0.25) * centered(i, effort.near));
  }
}

// Tries levels of either sign from `reaching` / `down` to `reaching` * `up`, then some near the
// best.
void RowSearch::scan_magnitudes(const Run& run, double reaching, double down, double up,
                                ScanEffort effort) {
  const Levels& levels = dials_[run.dial].levels;
  const int each = (effort.far - 1) / (levels.has_both_signs() ? 2 : 1);
  const double octaves_down = std::log2(down);
  const double octaves_up = std::log2(std::clamp(up, 4.0, kMaxScanRatio));
  for (int i = 0; i < each; ++i) {
    // They lie closest at `reaching`.
    const double place = 2 * centered(i, each);
    const double octaves = place < 0 ? octaves_down : octaves_up;
    const double magnitude =
        std::abs(reaching) * std::exp2(place * (2 + (octaves - 2) * std::abs(place)));
    if (levels.highest() > 0) try_nearest(run, magnitude);
    if (levels.lowest() < 0) try_nearest(run, -magnitude);
  }
  if (effort.far > 0) try_nearest(run, 0);
  const double best = trials_[run.dial].best.value();
  const double width = std::min(0.1 * effort.near, 0.8);
  for (int i = 0; i < effort.near; ++i) {
    try_nearest(run, best * std::exp(width * centered(i, effort.near)));
  }
}

// Tries the levels halfway from the best trials to their neighbours.
void RowSearch::zoom(const Run& run, ScanEffort effort) {
  Trials& trials = trials_[run.dial];
  for (int round = 0; round < effort.zoom_rounds; ++round) {
    trials.leaders.resize(std::min<std::size_t>(trials.all.size(), effort.zoom_places));
    std::ranges::partial_sort_copy(trials.all, trials.leaders, {}, &Trial::error, &Trial::error);
    for (const Trial& leader : trials.leaders) {
      const double value = leader.level.value;
      const auto place = std::ranges::lower_bound(trials.all, value, {}, &Trial::value);
      const double beyond = std::abs(value) / 4;
      const double below = place == trials.all.begin() ? value - beyond : place[-1].value();
      const double above = place + 1 == trials.all.end() ? value + beyond : place[1].value();
      try_nearest(run, (value + below) / 2);
      try_nearest(run, (value + above) / 2);
    }
  }
}

const std::vector<RatedSetting>& RowSearch::fits(const Run& run, std::size_t segment) const {
  return fits_[stage_of(dials_[run.dial])][segment];
}

// Whether the dials so far have left the fit's variant and sign within reach.
bool RowSearch::is_open(const Run& run, const Setting& fit) const {
  const Dial& dial = dials_[run.dial];
  return (fit.variant & dial.settled_variant_bits) == run.chosen.variant &&
         (fit.scale == 0 || dial.open_scales.has_sign_of(fit.scale * run.chosen.scale));
}

// What this dial and the later ones of its term must multiply by to give the fit.
double RowSearch::wanted_product(const Run& run, const Setting& fit) const {
  const Dial& dial = dials_[run.dial];
  const double scales = ratio(fit.scale, run.chosen.scale);
  if (dial.role == Role::scale) return scales;
  if (!dial.precedes_shared) return ratio(fit.offset, run.chosen.offset);
  return ratio(fit.offset, run.chosen.offset * scales / dial.later_unshared_scales.extreme());
}

// The level of that sign for the best fits of a run, among those whose scale has `scale_sign`, if
// that is not 0. A last dial takes their mean. Any other takes enough for the later ones to reach
// all.
double RowSearch::wanted_by_all(const Run& run, double sign, double scale_sign) const {
  const Dial& dial = dials_[run.dial];
  const bool is_scale = dial.role == Role::scale;
  const Interval later = is_scale ? dial.later_scales : dial.later_offsets;
  double sum = 0;
  double largest = 0;
  for (std::size_t segment = run.first; segment < run.end; ++segment) {
    for (const RatedSetting& fit : fits(run, segment)) {
      if (!is_open(run, fit.setting) || fit.setting.scale * scale_sign < 0) continue;
      const double product = wanted_product(run, fit.setting);
      const double reach = later.end_towards(sign * product);
      if (is_scale && reach == 0) continue;
      sum += product;
      largest = std::max(largest, std::abs(ratio(product, reach)));
      break;
    }
  }
  return dial.is_last ? sum / static_cast<double>(run.end - run.first) : sign * largest;
}

// The level of a shared dial with which the offset's own dials can reach every segment.
double RowSearch::wanted_by_offsets(const Run& run) const {
  const Dial& dial = dials_[run.dial];
  const double reach = run.chosen.offset * dial.later_offsets.extreme() *
                       dial.later_scales.extreme() / dial.later_unshared_scales.extreme();
  double largest = 0;
  for (std::size_t segment = run.first; segment < run.end; ++segment) {
    // Of two mirrored fits, the one whose offset needs less.
    double least = INFINITY;
    const std::vector<RatedSetting>& all = fits(run, segment);
    for (const RatedSetting& fit : all) {
      const double level = ratio(fit.setting.offset, reach);
      const bool agrees = level * fit.setting.scale * run.chosen.scale >= 0;
      if (agrees && is_open(run, fit.setting) && std::abs(level) < std::abs(least)) least = level;
    }
    if (std::isfinite(least) && std::abs(least) > std::abs(largest)) largest = least;
  }
  return largest;
}

}  // namespace qj
