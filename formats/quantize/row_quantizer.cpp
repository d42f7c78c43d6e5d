#include "formats/quantize/row_quantizer.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <optional>

#include "formats/quantize/plan.hpp"

namespace qj {
namespace {

using Role = Factor::Role;

// Where large values are favoured; one of the row's mean square gets 1 more.
constexpr double kImportanceOfZero = 2;
// Of a segment's fits, the most that a factor guesses from.
constexpr int kGuessedFits = 3;
// A scan goes at most this many times as far as its guess.
constexpr double kMaxScanRatio = 4096;

// Whether a segment gets a fit for each sign of the scale. If not, its largest value decides.
bool fits_both_signs(const Method& method, const Effort& effort) {
  return effort.fit.rounds > 1 && method.bounds.scales.has_both_signs();
}

}  // namespace

// The choice of one factor's level for one run.
class RowQuantizer::Choice {
 public:
  Choice(RowQuantizer& row, const Run& run, bool is_trial)
      : row_(row),
        run_(run),
        factor_(row.method_.factors[run.factor]),
        tried_(row.tried_[run.factor]) {
    tried_.clear();
    if (factor_.role == Role::selector && !row.effort_.searches) return;
    if (factor_.needs_fits)
      row.fit_segments(run, is_trial ? row.effort_.trial_fit : row.effort_.fit);
    if (row.pass_ > 0) try_level(row.taken_[run.factor][run.first / run.count]);
    const Scan scan = scan_of(factor_, row.effort_, is_trial);
    if (factor_.role != Role::selector) try_guesses();
    if (factor_.role == Role::selector || factor_.levels.count() <= scan.trials()) {
      for (std::int64_t i = 0; i < factor_.levels.count(); ++i) try_level(factor_.levels.at(i));
    } else if (scan.trials() > 0) {
      try_scan(scan);
    }
  }

  Level level() const { return best_; }
  // What the next factor took in the last part of that level's trial, if there was one.
  std::optional<Level> next() const { return next_; }
  // A level that has no rival is not measured unless this is called.
  double error() {
    if (!error_) keep(best_, measure(best_, INFINITY));
    return *error_;
  }

 private:
  double measure(Level level, double enough) {
    double sum = 0;
    row_.for_each_part(row_.inside(run_, level), [&](const Run& part) {
      if (sum < enough) sum += row_.try_out(part);
    });
    return sum;
  }

  void try_level(Level level) {
    if (std::ranges::find(tried_, level.value) != tried_.end()) return;
    tried_.push_back(level.value);
    if (tried_.size() == 1) {
      best_ = level;
      return;
    }
    const double least = error();
    const double own = measure(level, least);
    if (own < least) keep(level, own);
  }

  void keep(Level level, double error) {
    best_ = level;
    error_ = error;
    next_ = row_.last_tried_;
  }

  std::int64_t index_nearest(double value) const {
    const double finite = std::isnan(value) ? 0 : std::clamp<double>(value, -FLT_MAX, FLT_MAX);
    return factor_.levels.index_nearest(static_cast<float>(finite));
  }

  void try_nearest(double value) { try_level(factor_.levels.at(index_nearest(value))); }

  void try_around(double value) {
    const std::int64_t index = index_nearest(value);
    const Level nearest = factor_.levels.at(index);
    // The later factors can make up for too much, but not for too little.
    const bool suffices = factor_.is_last || std::abs(nearest.value) >= std::abs(value);
    if (suffices || factor_.tries_both_sides) try_level(nearest);
    if (!suffices || factor_.tries_both_sides)
      try_level(factor_.levels.at(index + (value > nearest.value) - (value < nearest.value)));
  }

  // Tries the levels that the fits ask for, and at least one.
  void try_guesses() {
    if (factor_.is_last && run_.count == row_.segment_) {
      int guessed = 0;
      for (const VariantFit& fit : row_.fits_at(factor_, run_.first)) {
        if (!is_open(fit)) continue;
        // A stored line is seldom better than the fit that it comes near.
        if (guessed == kGuessedFits || (guessed > 0 && fit.error >= error())) break;
        const double wanted = wanted_by(fit, factor_.role);
        try_around(wanted);
        if (guessed == 0 && factor_.follows_fits) center_ = wanted;
        ++guessed;
      }
    } else if (row_.effort_.searches) {
      for (const double sign : {1, -1}) try_around(wanted_by_all(factor_.role, sign));
    } else {
      try_around(wanted_by_all(factor_.role, 0));
    }
    if (factor_.shared) try_around(wanted_by_all(Role::offset, 0));
    if (tried_.empty()) try_nearest(0);
  }

  // Whether the selectors so far have left the fit's variant within reach.
  bool is_open(const VariantFit& fit) const {
    return fit.error != INFINITY && (fit.variant & factor_.settled_variant_bits) == run_.variant;
  }

  // The level with which the later factors can just reach `product`.
  double reaching(double product, Interval later) const {
    if (factor_.is_last && !factor_.shared) return product;
    const double level = ratio(product, later.extreme());
    if (factor_.levels.range().has_sign_of(level) || !later.has_both_signs()) return level;
    return product / later.towards(-later.extreme()).extreme();
  }

  double wanted_by(const Fit& fit, Role term) const {
    if (term == Role::scale)
      return reaching(ratio(fit.line.scale, run_.line.scale), factor_.later.scales);
    const bool scale_is_settled = factor_.role == Role::offset && factor_.later.scales.is_point();
    const double offset = scale_is_settled ? fit.offset_for(run_.line.scale) : fit.line.offset;
    return reaching(ratio(offset, run_.line.offset), factor_.later.offsets);
  }

  // What the best fits of the run's segments ask for, among those whose scale is not against
  // `sign`. The last factor of a term takes their mean, and any other enough for all.
  double wanted_by_all(Role term, double sign) const {
    double sum = 0;
    double largest = 0;
    for (std::size_t at = run_.first; at < run_.first + run_.count; at += row_.segment_) {
      for (const VariantFit& fit : row_.fits_at(factor_, at)) {
        if (!is_open(fit) || fit.line.scale * sign < 0) continue;
        const double wanted = wanted_by(fit, term);
        sum += wanted;
        if (std::abs(wanted) > std::abs(largest)) largest = wanted;
        break;
      }
    }
    const std::size_t segments = run_.count / row_.segment_;
    return factor_.is_last && term == factor_.role ? sum / static_cast<double>(segments) : largest;
  }

  // Point i of `count` that are evenly spaced from -1 to 1. Each pass takes other points.
  double centered(int i, int count) const {
    return 2 * (i + (row_.pass_ + 0.5) / row_.effort_.passes) / count - 1;
  }

  void try_scan(Scan scan) {
    // A larger scale can pay where the smaller levels lie closer.
    const double spread = row_.method_.variants[run_.variant].spread() * factor_.later_spread;
    const double farthest = std::log(std::clamp(spread, 4.0, kMaxScanRatio));
    const double guess = best_.value;
    for (int i = 0; i < scan.distant; ++i) {
      // They lie closest at the guess.
      const double place = centered(i, scan.distant);
      const double stretch =
          std::exp(place * std::lerp(1, place < 0 ? 2.5 : farthest, std::abs(place)));
      for (const double sign : {1, -1}) try_nearest(sign * stretch * guess);
      // The guess may also be far off.
      const auto count = static_cast<double>(factor_.levels.count());
      try_level(factor_.levels.at(static_cast<std::int64_t>((place + 1) / 2 * count)));
    }
    if (!center_) try_nearest(0);

    const double center = center_.value_or(best_.value);
    for (int i = 0; i < scan.nearby; ++i) {
      const double value = center * std::exp(scan.reach * centered(i, scan.nearby));
      center_ ? try_around(value) : try_nearest(value);
    }
  }

  RowQuantizer& row_;
  const Run& run_;
  const Factor& factor_;
  std::pmr::vector<float>& tried_;
  std::optional<double> center_;  // of the near scan, where one fit says where to look
  Level best_;
  std::optional<double> error_;  // of `best_`
  std::optional<Level> next_;
};

RowQuantizer::RowQuantizer(const Format& format, const Method& method, std::size_t in,
                           const Effort& effort, Weighing weighing,
                           std::pmr::memory_resource* memory)
    : format_(format),
      method_(method),
      effort_(effort),
      weighing_(weighing),
      segment_(std::min(method.segment(), in)),
      fits_per_segment_((effort.searches ? method.variants.size() : 1) *
                        (fits_both_signs(method, effort) ? 2 : 1)),
      stored_(in, memory),
      importance_(weighing.by_input.begin(), weighing.by_input.end(), memory),
      fits_(2 * (in / segment_) * fits_per_segment_, memory),
      taken_(memory),
      tried_(method.factors.size(), memory),
      codes_(in, memory) {
  for (const Factor& factor : method.factors) taken_.emplace_back(in / std::min(factor.span, in));
}

void RowQuantizer::quantize(std::span<const float> values, std::uint8_t* bytes) {
  std::ranges::copy(values, stored_.begin());
  format_.transform.encode(stored_);
  if (weighing_.favours_large && !method_.factors.empty()) favour_large_values();
  for (pass_ = 0; pass_ < effort_.passes; ++pass_) {
    for_each_part({0, 0, stored_.size(), method_.constants, 0},
                  [&](const Run& run) { settle(run, std::nullopt); });
  }
  method_.levels().write(codes_, bytes);
  for (std::size_t i = 0; i < taken_.size(); ++i) {
    std::ranges::transform(taken_[i], codes_.begin(), &Level::code);
    method_.factors[i].levels.write(std::span(codes_).first(taken_[i].size()), bytes);
  }
}

void RowQuantizer::favour_large_values() {
  double squares = 0;
  for (const double value : stored_) squares += value * value;
  const double mean_square = squares > 0 ? squares / static_cast<double>(stored_.size()) : 1;
  importance_.resize(stored_.size());
  for (std::size_t i = 0; i < stored_.size(); ++i) {
    const double value = stored_[i];
    importance_[i] = static_cast<float>(kImportanceOfZero + value * value / mean_square) *
                     (weighing_.by_input.empty() ? 1 : weighing_.by_input[i]);
  }
}

// Cuts a run into those of its factor.
template <class Action>
void RowQuantizer::for_each_part(const Run& run, Action action) const {
  Run part = run;
  if (run.factor < taken_.size())
    part.count = std::min(run.count, method_.factors[run.factor].span);
  for (; part.first < run.first + run.count; part.first += part.count) action(part);
}

// The same weights, as the next factor finds them if this one takes `level`.
RowQuantizer::Run RowQuantizer::inside(const Run& run, Level level) const {
  const Factor& factor = method_.factors[run.factor];
  Run inner = run;
  ++inner.factor;
  inner.variant |= (level.code << factor.variant_shift) & factor.variant_bits;
  if (factor.role == Role::scale) inner.line.scale *= level.value;
  if (factor.role == Role::offset || factor.shared) inner.line.offset *= level.value;
  return inner;
}

void RowQuantizer::settle(const Run& run, std::optional<Level> known) {
  if (run.factor == taken_.size())
    return fitter(run.first, run.count, run.variant).encode(run.line, &codes_[run.first]);
  std::optional<Level> next;
  if (!known) {
    const Choice choice(*this, run, false);
    known = choice.level();
    // Without a search, the offset of this same segment would only repeat its trial.
    if (!effort_.searches && run.count == segment_) next = choice.next();
  }
  taken_[run.factor][run.first / run.count] = *known;
  for_each_part(inside(run, *known), [&](const Run& part) { settle(part, next); });
}

double RowQuantizer::try_out(const Run& run) {
  if (run.factor == taken_.size())
    return fitter(run.first, run.count, run.variant).squared_error(run.line);
  Choice choice(*this, run, true);
  const double error = choice.error();
  last_tried_ = choice.level();
  return error;
}

void RowQuantizer::fit_segments(const Run& run, Starts starts) {
  const Factor& factor = method_.factors[run.factor];
  Bounds bounds = method_.bounds;
  if (factor.settled_term == Role::scale) bounds.scales = {run.line.scale, run.line.scale};
  if (factor.settled_term == Role::offset) bounds.offsets = {run.line.offset, run.line.offset};
  const std::size_t signs = fits_both_signs(method_, effort_) ? 2 : 1;

  for (std::size_t at = run.first; at < run.first + run.count; at += segment_) {
    const std::span fits = fits_at(factor, at);
    for (std::size_t i = 0; i < fits.size(); ++i) {
      const auto variant = static_cast<std::uint32_t>(signs == 2 ? i / 2 : i);
      Bounds own = bounds;
      if (signs == 2) own.scales = bounds.scales.towards(i % 2 == 0 ? 1 : -1);
      const bool is_open = own.scales.low <= own.scales.high &&
                           (variant & factor.settled_variant_bits) == run.variant;
      fits[i] = {is_open ? fitter(at, segment_, variant).fit(own, starts) : Fit{{}, 0, INFINITY},
                 variant};
    }
    if (fits.size() > 1) std::ranges::sort(fits, {}, &Fit::error);
  }
}

std::span<RowQuantizer::VariantFit> RowQuantizer::fits_at(const Factor& factor, std::size_t first) {
  const std::size_t list = 2 * (first / segment_) + (factor.settled_term ? 1 : 0);
  return {&fits_[list * fits_per_segment_], fits_per_segment_};
}

Fitter RowQuantizer::fitter(std::size_t first, std::size_t count, std::uint32_t variant) const {
  return {method_.variants[variant], std::span(stored_).subspan(first, count),
          importance_.empty() ? nullptr : &importance_[first]};
}

}  // namespace qj
