// A descriptor's value, regrouped for quantizing:
//
//   weight = scale * level + offset
//
// The level changes from weight to weight. The scale and the offset are each a constant times
// *factors*, which hold for runs of weights. The shortest such run is a *segment*.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "formats/descriptor/format.hpp"
#include "formats/quantize/levels.hpp"

namespace qj {

inline constexpr std::uint64_t kWholeRow = UINT64_MAX;

struct Interval {
  double low = 0;
  double high = 0;

  double clamp(double value) const { return std::min(std::max(value, low), high); }
  bool is_point() const { return low == high; }
};

struct Factor {
  Levels levels;
  std::uint64_t span = kWholeRow;
  bool shared = false;  // a factor of the scale that multiplies the offset too
  // The extreme product of its term's later factors and, if it is shared, of the offset's.
  double inner_reach = 1;
  double offset_reach = 1;
};

struct Term {
  float constant = 1;
  std::vector<Factor> outer;    // longest span first
  std::optional<Factor> inner;  // holds for one segment, so it can be chosen by trial
  std::uint64_t span = kWholeRow;
  Interval bounds;  // what the search may ask of it

  bool has_factors() const { return inner || !outer.empty(); }
};

struct Recipe {
  Levels levels;
  Term scale;
  Term offset;

  bool has_factors() const { return scale.has_factors() || offset.has_factors(); }
  std::uint64_t segment() const { return std::min(scale.span, offset.span); }
  bool has_coarse_offset() const { return offset.has_factors() && offset.span > segment(); }
};

// Throws Fault::unsupported, with the reason, if the value has no such form.
Recipe find_recipe(const Format& format);

}  // namespace qj
