#include "formats/quantize/plan.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

#include "formats/error.hpp"

namespace qj {
namespace {

using Role = Factor::Role;

constexpr double kMaxSteps = 1 << 18;  // for one weight
constexpr double kEnoughSteps = 1 << 16;
constexpr double kRunOverhead = 16;  // in steps
// In a shorter segment a lucky scale far from the covering one often wins.
constexpr std::uint64_t kLongSegment = 16;
constexpr std::uint64_t kShortestTameSegment = 8;
// A factor with a float's range is aimed no higher, or the factors outside it would underflow.
constexpr Interval kMaxReach{-0x1p15, 0x1p15};

constexpr Starts kFewStarts{-0.35F, 0.4F, 1};
// Where a few values matter most, the best line may lie anywhere, so starts are many and close.
constexpr Starts kManyStarts{-1, 0.2F, 4};

// Levels are *tame* if they are regular, and their segments not very short.
constexpr Effort kTameSearch{.fit = {-0.8F, 0.25F, 2},
                             .trial_fit = kFewStarts,
                             .searches = true,
                             .outer = {16, 0.25F},
                             .inner = {14, 0.3F},
                             .loose = {24, 0.3F, 8},
                             .trial_loose = {4, 0.1F}};
constexpr Effort kWildSearch{.fit = {-1, 0.15F, 6},
                             .trial_fit = {-0.8F, 0.4F, 2},
                             .searches = true,
                             .loose = {80, 0.4F, 42},
                             .trial_loose = {12, 0.3F, 10}};

// Whether it offers any share of its extreme, to within a few percent of that.
bool is_dense(const Levels& levels) {
  return (levels.spread() > 1e4 && levels.fineness() >= 12) ||
         (levels.is_regular() && levels.count() >= 16 && levels.spread() >= 7 &&
          levels.lowest() <= levels.highest() / 8 && levels.highest() >= levels.lowest() / 8);
}

bool is_balanced(const Levels& levels) {
  return std::min(-levels.lowest(), levels.highest()) >= 0.45F * std::abs(levels.extreme());
}

bool is_tame(const Method& method) {
  return method.segment() >= kShortestTameSegment &&
         std::ranges::all_of(method.variants, [&](const Levels& levels) {
           return levels.is_regular() && (method.has(Role::offset) || is_balanced(levels));
         });
}

// A float for each segment, or one over evenly spaced multipliers.
bool is_plain_term(const Method& method, Role role) {
  std::vector<const Factor*> term;
  for (const Factor& factor : method.factors) {
    if (factor.shared) return false;
    if (factor.role == role) term.push_back(&factor);
  }
  const std::uint64_t segment = method.segment();
  const bool has_offset = method.has(Role::offset);
  if (term.empty() || term.back()->span != segment) return false;
  if (has_offset && 2 * term.size() != method.factors.size()) return false;
  const Levels& inner = term.back()->levels;
  if (term.size() > 1) {
    return term.size() == 2 && term[0]->levels.is_wide_float() && term[0]->span > segment &&
           inner.is_even() && is_dense(inner);
  }
  if (!inner.is_wide_float()) return inner.spread() > 1e5 && !has_offset;
  // Luck counts for more with many levels, or with an offset.
  return segment >= 2 * kLongSegment ||
         (!has_offset && static_cast<std::uint64_t>(method.levels().count()) <= segment);
}

// Whether the first guesses do.
bool is_plain(const Method& method) {
  if (method.factors.empty()) return true;
  if (method.has(Role::selector) || !is_tame(method) || method.segment() < kLongSegment ||
      !is_plain_term(method, Role::scale))
    return false;
  if (!method.has(Role::offset)) return method.constants.offset == 0;
  return method.levels().is_even() && method.levels().lowest() == 0 &&
         is_plain_term(method, Role::offset);
}

Bounds times(Bounds bounds, const Factor& factor, Interval levels) {
  if (factor.role == Role::scale) bounds.scales = bounds.scales * levels;
  if (factor.role == Role::offset || factor.shared) bounds.offsets = bounds.offsets * levels;
  return bounds;
}

Bounds bounds_of(const Method& method) {
  const auto [scale, offset] = method.constants;
  Bounds bounds{{scale, scale}, {offset, offset}};
  for (const Factor& factor : method.factors) {
    const Interval levels{std::clamp<double>(factor.levels.lowest(), -kMaxScaledValue, 0),
                          std::clamp<double>(factor.levels.highest(), 0, kMaxScaledValue)};
    bounds = times(bounds, factor, levels);
  }
  return bounds;
}

// Without a search, the segments must agree on a sign that they cannot choose for themselves.
void settle_signs(Method& method) {
  auto& [scales, offsets] = method.bounds;
  const Factor& innermost = method.factors.back();
  const bool segments_choose = innermost.levels.range().has_both_signs();
  if (innermost.role == Role::offset || !segments_choose) scales = scales.towards(scales.extreme());
  // The offset takes the side that scale * level reaches less far into.
  if (offsets.has_both_signs() && !segments_choose)
    offsets = offsets.towards(-scales.extreme() * method.levels().extreme());
}

// Tells each factor what those before it have settled.
void look_outwards(std::span<Factor> factors, bool searches) {
  std::uint32_t settled_variant_bits = 0;
  const Factor* before = nullptr;  // selectors aside
  for (Factor& factor : factors) {
    factor.settled_variant_bits = settled_variant_bits;
    settled_variant_bits |= factor.variant_bits;
    if (factor.role == Role::selector) continue;
    factor.needs_fits = before == nullptr;
    if (before != nullptr) factor.settled_term = before->settled_term;
    if (before != nullptr && before->is_last && searches) {
      factor.needs_fits = true;
      factor.settled_term = before->role;
    }
    before = &factor;
  }
}

// Tells each factor what those after it can do.
void look_inwards(std::span<Factor> factors) {
  for (; !factors.empty(); factors = factors.subspan(1)) {
    Factor& factor = factors[0];
    for (const Factor& later : factors.subspan(1)) {
      const double share = ratio(kMaxReach.clamp(later.levels.extreme()), later.levels.extreme());
      factor.later = times(factor.later, later, later.levels.range() * Interval{share, share});
      if (later.role != factor.role) continue;
      factor.is_last = false;
      factor.later_spread *= later.levels.spread();
    }
    // The neighbours in a precise float are too alike for a trial to gain anything.
    factor.tries_both_sides = factor.levels.fineness() < (factor.is_last ? 1000 : 12);
  }
}

// Where the levels are tame, and a factor and all after it are dense, the fits say nearly all.
void mark_followers(Method& method) {
  bool follows = is_tame(method);
  const std::uint64_t segment = method.segment();
  std::for_each(method.factors.rbegin(), method.factors.rend(), [&](Factor& factor) {
    follows &= factor.role == Role::selector ? factor.span >= segment
                                             : is_dense(factor.levels) && !factor.shared &&
                                                   (!factor.is_last || factor.span == segment);
    factor.follows_fits = follows;
  });
}

double most_trials(const Factor& factor, Scan scan) {
  const auto count = static_cast<double>(factor.levels.count());
  const int guesses = factor.tries_both_sides ? 4 : 2;
  return factor.role == Role::selector ? count : std::min<double>(count, guesses + scan.trials());
}

// About the most work for one weight, where rounding it once counts as 1.
double most_steps(const Method& method, const Effort& effort) {
  double to_try = 1;  // the later factors
  double to_choose = 1;
  std::for_each(method.factors.rbegin(), method.factors.rend(), [&](const Factor& factor) {
    to_choose += most_trials(factor, scan_of(factor, effort, false)) * to_try;
    to_try *= most_trials(factor, scan_of(factor, effort, true));
    if (factor.needs_fits)
      to_try += static_cast<double>(method.variants.size()) * 4 * effort.trial_fit.rounds;
  });
  return effort.passes * to_choose * (1 + kRunOverhead / static_cast<double>(method.segment()));
}

Scan halved(Scan scan) { return {scan.nearby / 2, scan.reach, scan.distant / 2}; }

// Trials nest, so the more factors there are, the less each may scan.
Effort affordable_search(const Format& format, const Method& method) {
  Effort effort = is_tame(method) ? kTameSearch : kWildSearch;
  effort.passes = method.factors.size() > 1 && !method.factors[0].follows_fits ? 2 : 1;
  while (most_steps(method, effort) > kEnoughSteps && effort.trial_loose.trials() > 0)
    effort.trial_loose = halved(effort.trial_loose);
  while (most_steps(method, effort) > kMaxSteps && effort.loose.trials() > 0)
    effort.loose = halved(effort.loose);
  const double steps = most_steps(method, effort);
  if (steps <= kMaxSteps) return effort;

  std::vector<std::string> names;
  for (const Factor& factor : method.factors) {
    for (const int field : factor.levels.fields()) names.push_back(format.fields[field].name);
  }
  fail(Fault::unsupported,
       "searching {} together could take {:.3g} steps a weight, and the limit is "
       "{}; use fewer of these fields, or let each hold for more weights",
       fmt::join(names, ", "), steps, kMaxSteps);
}

}  // namespace

void plan(const Format& format, Method& method) {
  std::ranges::stable_sort(method.factors, std::greater(), &Factor::span);
  const bool searches = !is_plain(method);
  // Within a span the finest factor comes last, since it can make up for the others.
  if (searches) {
    std::ranges::stable_sort(method.factors, {}, [](const Factor& factor) {
      return std::tuple(kWholeRow - factor.span, factor.role != Role::selector, !factor.shared,
                        factor.levels.fineness());
    });
  }
  look_inwards(method.factors);
  look_outwards(method.factors, searches);
  method.bounds = bounds_of(method);
  if (searches) {
    mark_followers(method);
    method.search = affordable_search(format, method);
  } else if (!method.factors.empty()) {
    settle_signs(method);
  }
}

Effort effort_for(const Method& method, bool weighs_inputs, bool favours_large) {
  if (method.search) return *method.search;
  // Where a few inputs matter most, a stored scale some way from the best line may suit them better
  // than its neighbours do.
  if (weighs_inputs) return {.fit = kManyStarts, .inner = {8, 0.3F}};
  return {favours_large ? kManyStarts : kFewStarts};
}

Effort effort_for_cache(const Method& method) {
  return method.search && !method.factors[0].follows_fits ? *method.search : Effort{};
}

Scan scan_of(const Factor& factor, const Effort& effort, bool is_trial) {
  if (!factor.follows_fits) return is_trial ? effort.trial_loose : effort.loose;
  if (is_trial) return {};
  if (!factor.is_last) return effort.outer;
  return factor.role == Role::scale ? effort.inner : Scan{};
}

}  // namespace qj
