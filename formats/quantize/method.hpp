// A descriptor's value, regrouped for quantizing:
//
//   weight = scale * level + offset
//
// The level changes from weight to weight. The scale and the offset are each a constant times
// *factors*, which hold for runs of weights. A *selector* is a field of a few bits that holds for a
// run too, and picks one *variant* of the levels. The shortest run of all is a *segment*.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "formats/descriptor/format.hpp"
#include "formats/quantize/interval.hpp"
#include "formats/quantize/levels.hpp"
#include "formats/quantize/search_plan.hpp"

namespace qj {

inline constexpr std::uint64_t kWholeRow = UINT64_MAX;

struct Factor {
  Levels levels;
  std::uint64_t span = kWholeRow;
  bool shared = false;     // a factor of the scale that multiplies the offset too
  double inner_reach = 1;  // the extreme product of its term's later factors
};

// A factor with a float's range is aimed no higher, or the factors outside it would underflow.
inline constexpr Interval kMaxReach{-0x1p15, 0x1p15};

struct Term {
  float constant = 1;
  std::vector<Factor> outer;    // longest span first
  std::optional<Factor> inner;  // holds for one segment, so it can be chosen by trial
  std::uint64_t span = kWholeRow;
  Interval bounds;  // what may be asked of it

  bool has_factors() const { return inner || !outer.empty(); }
};

struct Method {
  std::vector<Levels> variants;               // by the joined code of the selectors
  Interval level_range{INFINITY, -INFINITY};  // over all variants
  std::vector<Factor> selectors;
  std::uint64_t selector_span = kWholeRow;
  Term scale;
  Term offset;
  std::optional<SearchPlan> search;
  // A search among unlike variants can be misled, so it has a rival that keeps to one of them.
  std::unique_ptr<const Method> rival;
  std::uint32_t rival_variant = 0;
  // For caches, if it spares the search: the method that leaves all selectors at zero.
  std::unique_ptr<const Method> unselected;

  const Levels& levels() const { return variants[0]; }
  bool has_factors() const {
    return scale.has_factors() || offset.has_factors() || !selectors.empty();
  }
  std::uint64_t segment() const { return std::min({scale.span, offset.span, selector_span}); }
};

// Found on first use and kept with the format; any thread may ask. Throws Fault::unsupported, with
// the reason, if the value has no such form.
const Method& method_of(const Format& format);
bool can_quantize(const Format& format);

}  // namespace qj
