#include "formats/quantize/search_plan.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <tuple>

#include "formats/arithmetic.hpp"
#include "formats/quantize/codes.hpp"
#include "formats/quantize/method.hpp"
#include "formats/quantize/refusal.hpp"

namespace qj {
namespace {

using Role = Dial::Role;

constexpr double kMaxSteps = 1 << 18;  // for one weight
constexpr double kPassOverhead = 16;   // in steps
constexpr int kMaxKeptFits = 32;       // for one segment
// In a shorter segment a lucky scale far from the covering one often wins.
constexpr std::uint64_t kLongSegment = 16;
constexpr std::uint64_t kShortestTameSegment = 8;

// Levels are *tame* if they are regular, and their segments not very short.
constexpr SurveyEffort kTameSurvey{8, 4, 2};
constexpr SurveyEffort kShortSurvey{24, 16, 4};
constexpr SurveyEffort kWildSurvey{48, 48, 8};

constexpr ScanEffort kNearScan{4, 0, 3, 1};
constexpr ScanEffort kTameScan{8, 16, 3, 1};
constexpr ScanEffort kTameTrialScan{2, 0, 1, 1};

struct Efforts {
  ScanEffort scan;
  ScanEffort trial_scan;
  double most_steps;  // above which the next is taken
};
constexpr std::array<Efforts, 5> kEfforts = {{{{64, 128, 4, 4}, {8, 17, 2, 1}, 1 << 15},
                                              {{16, 64, 3, 3}, {6, 9, 1, 1}, 1 << 16},
                                              {{16, 48, 3, 2}, {2, 5, 1, 1}, 1 << 17},
                                              {{16, 48, 3, 2}, {2, 1, 0, 0}, kMaxSteps},
                                              {{16, 48, 3, 2}, {}, kMaxSteps}}};

bool is_uniform(const TransformStage& stage) {
  return std::ranges::all_of(stage.diagonal, [&](float factor) {
    return std::abs(factor) == std::abs(stage.diagonal[0]);
  });
}

// The squared length of each column of the transform, relative to the longest.
std::vector<float> importance_of(const Transform& transform) {
  if (std::ranges::all_of(transform.stages, is_uniform)) return {};
  std::vector<double> lengths;
  std::vector<float> column(transform.group());
  for (std::size_t place = 0; place < column.size(); ++place) {
    std::ranges::fill(column, 0.0F);
    column[place] = 1;
    transform.decode(column);
    double& sum = lengths.emplace_back();
    for (const double value : column) sum += value * value;
    if (!std::isnormal(sum)) return {};
  }
  const double longest = std::ranges::max(lengths);
  std::ranges::transform(lengths, column.begin(), [&](double length) { return length / longest; });
  return column;
}

// Whether it offers any share of its extreme, to within a few percent of that.
bool is_dense(const Levels& levels) {
  return (levels.spread() > 1e4 && levels.fineness() >= 12) ||
         (levels.is_regular() && levels.count() >= 16 && levels.spread() >= 7 &&
          levels.lowest() <= levels.highest() / 8 && levels.highest() >= levels.lowest() / 8);
}

bool is_balanced(const Levels& levels) {
  return std::min(-levels.lowest(), levels.highest()) >= 0.45F * std::abs(levels.extreme());
}

// A float for each segment, or one over evenly spaced multipliers.
bool is_plain(const Term& term, const Method& method) {
  if (!term.inner) return false;
  const Levels& inner = term.inner->levels;
  const bool has_offset = method.offset.has_factors();
  if (term.outer.empty() && inner.is_wide_float()) {
    // Luck counts for more with many levels, or with an offset.
    return term.span >= 2 * kLongSegment || (!has_offset && method.levels().count() <= term.span);
  }
  if (term.outer.empty()) return inner.spread() > 1e5 && !has_offset;
  const Factor& outer = term.outer[0];
  return term.outer.size() == 1 && !outer.shared && outer.levels.is_wide_float() &&
         outer.span > term.span && inner.is_even() && is_dense(inner);
}

bool is_plain(const Method& method) {
  const Levels& levels = method.levels();
  if (!method.selectors.empty() || !levels.is_regular()) return false;
  if (method.segment() < kLongSegment) return false;
  if (!method.offset.has_factors()) {
    return method.offset.constant == 0 && is_balanced(levels) && is_plain(method.scale, method);
  }
  return levels.is_even() && levels.lowest() == 0 && is_plain(method.scale, method) &&
         is_plain(method.offset, method) && method.scale.outer.size() == method.offset.outer.size();
}

// Within a span the finest dial comes last, since it can make up for the others.
std::vector<Dial> dials_in_order(const Format& format, const Method& method) {
  std::vector<Dial> dials;
  int shift = 0;
  for (const Factor& selector : method.selectors) {
    const int bits = code_bits(format, selector.levels.fields());
    dials.push_back(
        {Role::selector, selector.levels, selector.span, false, shift, low_mask(bits) << shift});
    shift += bits;
  }
  for (const auto& [role, term] :
       {std::pair(Role::scale, &method.scale), std::pair(Role::offset, &method.offset)}) {
    std::vector<Factor> factors = term->outer;
    if (term->inner) factors.push_back(*term->inner);
    for (Factor& factor : factors) {
      dials.push_back({role, std::move(factor.levels), factor.span, factor.shared});
    }
  }
  std::ranges::stable_sort(dials, {}, [](const Dial& dial) {
    return std::tuple(kWholeRow - dial.span, dial.role != Role::selector, dial.levels.fineness());
  });
  return dials;
}

Interval reach_of(const Levels& levels) {
  const double share = kMaxReach.clamp(levels.extreme()) / levels.extreme();
  return {levels.lowest() * share, levels.highest() * share};
}

Freedom freedom_of(std::span<const Dial> open) {
  bool offset = false;
  bool shared = false;
  bool unshared = false;
  for (const Dial& dial : open) {
    offset |= dial.role == Role::offset;
    if (dial.role == Role::scale) (dial.shared ? shared : unshared) = true;
  }
  if (!shared && !unshared) return offset ? Freedom::offset : Freedom::none;
  if (offset || (shared && unshared)) return Freedom::scale_and_offset;
  return shared ? Freedom::common_scale : Freedom::scale;
}

// Completes the first of the dials, but for its efforts.
void describe(std::span<Dial> open, std::uint64_t segment) {
  Dial& dial = open[0];
  dial.freedom = freedom_of(open);
  for (const Dial& later : open.subspan(1)) {
    if (later.role == Role::selector) continue;
    const Interval reach = reach_of(later.levels);
    if (later.role == Role::offset) dial.later_offsets = dial.later_offsets * reach;
    if (later.role == Role::scale) {
      dial.later_scales = dial.later_scales * reach;
      if (!later.shared) dial.later_unshared_scales = dial.later_unshared_scales * reach;
      dial.precedes_shared |= later.shared;
    }
    if (later.role != dial.role) continue;
    dial.is_last = false;
    dial.later_spread *= later.levels.spread();
  }
  dial.follows_one_fit = dial.is_last && dial.span == segment;
  for (const Dial& other : open) {
    if (other.role != Role::offset && !other.shared) continue;
    dial.open_offsets = dial.open_offsets * Interval{other.levels.lowest(), other.levels.highest()};
  }
  dial.open_scales = dial.later_scales;
  if (dial.role == Role::scale) dial.open_scales = dial.open_scales * reach_of(dial.levels);
}

double most_trials(const Dial& dial, ScanEffort scan, int fits) {
  const auto count = static_cast<double>(dial.levels.count());
  if (dial.role == Role::selector) return count;
  const int own_signs = dial.levels.has_both_signs() ? 2 : 1;
  const int scale_signs = dial.role == Role::offset && dial.open_scales.has_both_signs() ? 2 : 1;
  const int anchors =
      (dial.follows_one_fit ? fits : own_signs * scale_signs) + (dial.shared ? 1 : 0);
  return std::min<double>(count, anchors * (dial.guesses_both_sides() ? 2 : 1) + scan.trials() + 1);
}

// An upper bound on the work for one weight, where rounding it once counts as 1.
double most_steps(const SearchPlan& plan, const Method& method) {
  double to_try = 1;  // the rest of the dials
  double to_settle = 1;
  std::for_each(plan.dials.rbegin(), plan.dials.rend(), [&](const Dial& dial) {
    to_settle += most_trials(dial, dial.scan, kMaxKeptFits) * to_try;
    to_try *= most_trials(dial, dial.trial_scan, kGuessedFits);
    if (!dial.needs_survey) return;
    const std::size_t variants = method.variants.size() >> std::popcount(dial.settled_variant_bits);
    const double surveys =
        static_cast<double>(variants) * (dial.open_scales.has_both_signs() ? 2 : 1);
    to_settle += surveys * plan.survey.passes();
    to_try += surveys * plan.trial_survey.passes();
  });
  return plan.rounds * to_settle * (1 + kPassOverhead / static_cast<double>(method.segment()));
}

// Where the levels are tame, and a dial and all after it are dense, the fits say nearly all.
void set_scans(SearchPlan& plan, bool tame, const Efforts& efforts) {
  bool follows_fits = tame;
  std::for_each(plan.dials.rbegin(), plan.dials.rend(), [&](Dial& dial) {
    if (dial.role == Role::selector) return;
    follows_fits &=
        is_dense(dial.levels) && !dial.shared && (dial.follows_one_fit || !dial.is_last);
    if (!follows_fits) {
      dial.scan = tame ? kTameScan : efforts.scan;
      dial.trial_scan = tame && efforts.trial_scan.near > 0 ? kTameTrialScan : efforts.trial_scan;
      if (&dial != &plan.dials.front() && &dial != &plan.dials.back()) plan.rounds = 2;
    } else if (&dial != &plan.dials.back()) {
      dial.scan = kNearScan;
    }
  });
}

[[noreturn]] void refuse_as_slow(const Format& format, const SearchPlan& plan, double steps) {
  std::vector<std::string> names;
  for (const Dial& dial : plan.dials) {
    for (const int field : dial.levels.fields()) names.push_back(format.fields[field].name);
  }
  refuse_to_quantize(
      format,
      fmt::format("searching {} together could take {:.3g} steps a weight, and the limit is "
                  "{}; use fewer of these fields, or let each hold for more weights",
                  fmt::join(names, ", "), steps, kMaxSteps));
}

}  // namespace

std::optional<SearchPlan> plan_search(const Format& format, const Method& method) {
  if (!method.has_factors()) return std::nullopt;
  SearchPlan plan{.importance = importance_of(format.transform)};
  if (plan.importance.empty() && is_plain(method)) return std::nullopt;

  const bool tame =
      method.segment() >= kShortestTameSegment &&
      std::ranges::all_of(method.variants, [&](const Levels& levels) {
        return levels.is_regular() && (method.offset.has_factors() || is_balanced(levels));
      });
  plan.survey = !tame ? kWildSurvey : method.segment() < kLongSegment ? kShortSurvey : kTameSurvey;
  plan.survey.kept =
      std::min(plan.survey.kept, kMaxKeptFits / 2 / static_cast<int>(method.variants.size()));
  plan.trial_survey = tame ? SurveyEffort{4, 0, 1} : SurveyEffort{6, 10, 1};

  plan.dials = dials_in_order(format, method);
  Freedom before = Freedom::none;
  std::uint32_t settled = 0;
  for (std::size_t i = 0; i < plan.dials.size(); ++i) {
    describe(std::span(plan.dials).subspan(i), method.segment());
    Dial& dial = plan.dials[i];
    dial.needs_survey = dial.freedom != before && dial.freedom != Freedom::none;
    dial.settled_variant_bits = settled;
    before = dial.freedom;
    settled |= dial.variant_bits;
  }
  for (const Efforts& efforts : kEfforts) {
    set_scans(plan, tame, efforts);
    if (most_steps(plan, method) <= efforts.most_steps) return plan;
  }
  refuse_as_slow(format, plan, most_steps(plan, method));
}

}  // namespace qj
