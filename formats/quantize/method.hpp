// A descriptor's value, regrouped for quantizing:
//
//   weight = scale * level + offset
//
// The level changes from weight to weight. The scale and the offset, the two *terms*, are each a
// constant times *factors*, which hold for runs of weights. The shortest of those runs is a
// *segment*. A *selector* is a field of a few bits that holds for a run too, and picks one
// *variant* of the levels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "formats/descriptor/format.hpp"
#include "formats/quantize/fitter.hpp"
#include "formats/quantize/interval.hpp"
#include "formats/quantize/levels.hpp"

namespace qj {

inline constexpr std::uint64_t kWholeRow = UINT64_MAX;
// Leaves room to round a scale up without decoding to infinity.
inline constexpr double kMaxScaledValue = 0x1p120;

// A factor or a selector: one choice for each run of `span` weights.
struct Factor {
  enum class Role { selector, scale, offset };

  Role role;
  Levels levels;
  std::uint64_t span;
  // Where a selector's code lies in the number of a variant.
  int variant_shift = 0;
  std::uint32_t variant_bits = 0;
  bool shared = false;  // a factor of the scale that multiplies the offset too

  // The rest is set by plan().
  Bounds later{{1, 1}, {1, 1}};   // what the factors after it can multiply by
  double later_spread = 1;        // within its term
  bool is_last = true;            // of its term
  bool tries_both_sides = false;  // of a guess
  std::uint32_t settled_variant_bits = 0;
  bool needs_fits = false;           // since it is the first, or a term has just been settled
  std::optional<Role> settled_term;  // that its fits hold fixed
  bool follows_fits = true;          // it and all after it can come near any line
};

// The levels that a factor tries beyond its guesses.
struct Scan {
  int nearby = 0;   // to the best so far
  float reach = 0;  // of those, as the logarithm of a ratio
  int distant = 0;  // in threes

  int trials() const { return nearby + 3 * distant; }
};

// A *trial* is what happens inside a factor that has not made its choice yet.
struct Effort {
  Starts fit;
  Starts trial_fit{};
  bool searches = false;  // the selectors, and the signs of outer factors
  Scan outer{};           // where a factor follows the fits, and is not the last of its term
  Scan inner{};           // the same, for the last of the scale
  Scan loose{};           // where it does not follow them
  Scan trial_loose{};
  int passes = 1;  // in a second, each factor also tries what it took in the first
};

struct Method {
  std::vector<Levels> variants;  // by the joined code of the selectors
  Line constants;
  std::vector<Factor> factors;   // in the order of choosing, once it is planned
  Bounds bounds;                 // what may be asked of the terms
  std::optional<Effort> search;  // unless the first guesses do

  const Levels& levels() const { return variants[0]; }
  bool has(Factor::Role role) const { return std::ranges::count(factors, role, &Factor::role) > 0; }
  // The shortest.
  std::uint64_t span_of(Factor::Role role) const {
    std::uint64_t span = kWholeRow;
    for (const Factor& factor : factors) {
      if (factor.role == role) span = std::min(span, factor.span);
    }
    return span;
  }
  std::uint64_t segment() const {
    return std::min(span_of(Factor::Role::scale), span_of(Factor::Role::offset));
  }
};

// Found on first use and kept with the format; any thread may ask. Throws Fault::unsupported, with
// the reason, if the value has no such form.
const Method& method_of(const Format& format);
bool can_quantize(const Format& format);

}  // namespace qj
