#include "formats/quantize/row_search.hpp"

#include <algorithm>
#include <cfloat>
#include <climits>
#include <cmath>

#include "formats/quantize/codes.hpp"

namespace qj {
namespace {

using Role = Dial::Role;

// A scan goes at most this many times as far as the values need.
constexpr double kMaxScanRatio = 4096;

double ratio(double wanted, double chosen) { return chosen == 0 ? 0 : wanted / chosen; }

// Point i of `count` that are evenly spaced from -1/2 to 1/2.
double centered(int i, int count) { return (i + 0.5) / count - 0.5; }

std::array<Level, 2> levels_around(const Dial& knob, double value) {
  return knob.levels.around(
      std::isnan(value) ? 0 : static_cast<float>(Interval{-FLT_MAX, FLT_MAX}.clamp(value)));
}

Setting turned(Setting setting, const Dial& knob, Level level) {
  if (knob.role == Role::selector)
    setting.variant |= (level.code << knob.variant_shift) & knob.variant_bits;
  if (knob.role == Role::scale) setting.scale *= level.value;
  if (knob.role == Role::offset || knob.shared) setting.offset *= level.value;
  return setting;
}

std::size_t stage_of(const Dial& knob) { return knob.freedom == Freedom::scale_and_offset ? 0 : 1; }

}  // namespace

RowSearch::RowSearch(const Format& format, const Recipe& recipe, std::size_t in)
    : format_(format),
      recipe_(recipe),
      knobs_(recipe.search->knobs),
      segment_length_(std::min(recipe.segment(), in)),
      segment_count_(in / segment_length_),
      surveyor_(recipe, in),
      trials_(knobs_.size()),
      codes_(in) {
  for (const Dial& knob : knobs_) {
    fits_[stage_of(knob)].resize(segment_count_);
    taken_.emplace_back(segment_count_ / segments_in(knob));
  }
}

void RowSearch::quantize(std::span<const float> stored, std::uint8_t* bytes) {
  surveyor_.load(stored);
  const std::size_t step = segments_in(knobs_[0]);
  for (std::size_t first = 0; first < segment_count_; first += step) {
    for (round_ = 0; round_ < recipe_.search->rounds; ++round_) {
      settle({0, first, first + step, {recipe_.scale.constant, recipe_.offset.constant}});
    }
  }
  write_codes(format_, recipe_.levels().fields(), codes_, bytes);
  for (std::size_t i = 0; i < knobs_.size(); ++i) {
    std::ranges::transform(taken_[i], codes_.begin(), &Level::code);
    write_codes(format_, knobs_[i].levels.fields(), std::span(codes_).first(taken_[i].size()),
                bytes);
  }
}

std::size_t RowSearch::segments_in(const Dial& knob) const {
  return knob.span == kWholeRow ? segment_count_ : knob.span / segment_length_;
}

// The runs of the next knob. After the last knob there is one: a segment.
template <class Action>
void RowSearch::for_each_inner(const Run& run, Level level, Action action) {
  const Setting chosen = turned(run.chosen, knobs_[run.knob], level);
  const std::size_t next = run.knob + 1;
  const std::size_t step = run.end - run.first == 1 ? 1 : segments_in(knobs_[next]);
  for (std::size_t first = run.first; first < run.end; first += step) {
    if (!action(Run{next, first, first + step, chosen})) return;
  }
}

void RowSearch::settle(const Run& run) {
  if (run.knob == knobs_.size()) {
    return surveyor_.encode(run.first, run.chosen, &codes_[run.first * segment_length_]);
  }
  const Dial& knob = knobs_[run.knob];
  const Level best = search(run, recipe_.search->survey, INT_MAX, knob.scan).level;
  taken_[run.knob][run.first / segments_in(knob)] = best;
  for_each_inner(run, best, [&](const Run& inner) {
    settle(inner);
    return true;
  });
}

double RowSearch::try_out(const Run& run) {
  if (run.knob == knobs_.size()) return surveyor_.error(run.first, run.chosen);
  return search(run, recipe_.search->trial_survey, kGuessedFits, knobs_[run.knob].trial_scan).error;
}

const RowSearch::Trial& RowSearch::search(const Run& run, SurveyEffort survey, int most_fits,
                                          ScanEffort effort) {
  const Dial& knob = knobs_[run.knob];
  Trials& trials = trials_[run.knob];
  trials.all.clear();
  for (std::size_t segment = run.first; knob.needs_survey && segment < run.end; ++segment) {
    surveyor_.survey(segment, knob, run.chosen, survey, fits_[stage_of(knob)][segment]);
  }
  if (knob.role != Role::selector) try_guesses(run, most_fits);
  if (round_ > 0) try_level(run, taken_[run.knob][run.first / segments_in(knob)]);
  if (knob.role == Role::selector || knob.levels.count() <= effort.trials()) {
    for (std::int64_t i = 0; i < knob.levels.count(); ++i) try_level(run, knob.levels.at(i));
  } else if (effort.trials() > 0) {
    knob.role == Role::scale ? scan_scales(run, effort) : scan_offsets(run, effort);
    zoom(run, effort);
  }
  return trials.best;
}

void RowSearch::try_level(const Run& run, Level level) {
  Trials& trials = trials_[run.knob];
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
  try_level(run, levels_around(knobs_[run.knob], value)[0]);
}

void RowSearch::try_around(const Run& run, double value) {
  const Dial& knob = knobs_[run.knob];
  const auto [nearest, other] = levels_around(knob, value);
  // The later knobs can make up for too much, but not for too little.
  const bool suffices = knob.is_last || std::abs(nearest.value) >= std::abs(value);
  if (suffices || knob.guesses_both_sides()) try_level(run, nearest);
  if (!suffices || knob.guesses_both_sides()) try_level(run, other);
}

// Tries the levels that the fits ask for, and at least one.
void RowSearch::try_guesses(const Run& run, int most_fits) {
  const Dial& knob = knobs_[run.knob];
  const Trials& trials = trials_[run.knob];
  if (knob.follows_one_fit) {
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
      if (!Interval{knob.levels.lowest(), knob.levels.highest()}.has_sign_of(sign)) continue;
      if (knob.role == Role::scale) {
        try_around(run, wanted_by_all(run, sign, 0));
        continue;
      }
      for (const double turn : {1, -1}) {
        if (!knob.open_scales.has_sign_of(turn)) continue;
        try_around(run, wanted_by_all(run, sign, turn * run.chosen.scale));
      }
    }
  }
  if (trials.all.empty()) try_nearest(run, 0);
  if (!knob.shared || knob.freedom != Freedom::scale_and_offset) return;
  const double for_offsets = wanted_by_offsets(run);
  if (std::abs(for_offsets) > std::abs(trials.best.level.value)) try_around(run, for_offsets);
}

void RowSearch::scan_scales(const Run& run, ScanEffort effort) {
  const Dial& knob = knobs_[run.knob];
  const Levels& levels = recipe_.variants[run.chosen.variant];
  const Interval values = surveyor_.range(run.first, run.end);
  const double offset = knob.freedom == Freedom::scale ? run.chosen.offset : 0;
  const double largest = Interval{values.low - offset, values.high - offset}.magnitude();
  const double reaching = ratio(
      largest, run.chosen.scale * knob.later_scales.magnitude() * recipe_.level_range.magnitude());
  scan_magnitudes(run, reaching, 4, levels.spread() * knob.later_spread, effort);
}

void RowSearch::scan_offsets(const Run& run, ScanEffort effort) {
  const Dial& knob = knobs_[run.knob];
  const Interval values = surveyor_.range(run.first, run.end);
  Setting fit = fits(run, run.first)[0].setting;
  fit.offset = 1;
  const double per_value = std::abs(wanted_product(run, fit)) / knob.later_offsets.magnitude();
  const double gap = std::abs(fit.scale) * recipe_.variants[fit.variant].outer_gap();
  const double guess = trials_[run.knob].best.value();
  if (!knob.is_last) {
    // Offsets far below the values still bring them nearer to the levels.
    const double reaching =
        std::max({values.magnitude() * per_value, gap * per_value, std::abs(guess)});
    return scan_magnitudes(run, reaching / 4, 64, 4 * knob.later_spread, effort);
  }
  // It matters in proportion to the values, however small it is itself.
  const double width = std::max(values.high - values.low, gap) * per_value;
  if (effort.far > 0) try_nearest(run, 0);
  const int each = (effort.far - 1) / 2;
  for (int i = 0; i < each; ++i) {
    try_nearest(run, guess + 1.5 * width * centered(i, each));
    try_nearest(run, width * centered(i, each) * std::abs(centered(i, each)) * 4);
  }
  const double best = trials_[run.knob].best.value();
  for (int i = 0; i < effort.near; ++i) {
    try_nearest(run, best + width * std::min(0.025 * effort.near, 0.25) * centered(i, effort.near));
  }
}

// Tries levels of either sign from `reaching` / `down` to `reaching` * `up`, then some near the
// best.
void RowSearch::scan_magnitudes(const Run& run, double reaching, double down, double up,
                                ScanEffort effort) {
  const Levels& levels = knobs_[run.knob].levels;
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
  const double best = trials_[run.knob].best.value();
  const double width = std::min(0.1 * effort.near, 0.8);
  for (int i = 0; i < effort.near; ++i) {
    try_nearest(run, best * std::exp(width * centered(i, effort.near)));
  }
}

// Tries the levels halfway from the best trials to their neighbours.
void RowSearch::zoom(const Run& run, ScanEffort effort) {
  Trials& trials = trials_[run.knob];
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
  return fits_[stage_of(knobs_[run.knob])][segment];
}

// Whether the knobs so far have left the fit's variant and sign within reach.
bool RowSearch::is_open(const Run& run, const Setting& fit) const {
  const Dial& knob = knobs_[run.knob];
  return (fit.variant & knob.settled_variant_bits) == run.chosen.variant &&
         (fit.scale == 0 || knob.open_scales.has_sign_of(fit.scale * run.chosen.scale));
}

// What this knob and the later ones of its term must multiply by to give the fit.
double RowSearch::wanted_product(const Run& run, const Setting& fit) const {
  const Dial& knob = knobs_[run.knob];
  const double scales = ratio(fit.scale, run.chosen.scale);
  if (knob.role == Role::scale) return scales;
  if (!knob.precedes_shared) return ratio(fit.offset, run.chosen.offset);
  return ratio(fit.offset, run.chosen.offset * scales / knob.later_unshared_scales.extreme());
}

// The level of that sign for the best fits of a run, among those whose scale has `scale_sign`, if
// that is not 0. A last knob takes their mean. Any other takes enough for the later ones to reach
// all.
double RowSearch::wanted_by_all(const Run& run, double sign, double scale_sign) const {
  const Dial& knob = knobs_[run.knob];
  const bool is_scale = knob.role == Role::scale;
  const Interval later = is_scale ? knob.later_scales : knob.later_offsets;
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
  return knob.is_last ? sum / static_cast<double>(run.end - run.first) : sign * largest;
}

// The level of a shared knob with which the offset's own knobs can reach every segment.
double RowSearch::wanted_by_offsets(const Run& run) const {
  const Dial& knob = knobs_[run.knob];
  const double reach = run.chosen.offset * knob.later_offsets.extreme() *
                       knob.later_scales.extreme() / knob.later_unshared_scales.extreme();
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
