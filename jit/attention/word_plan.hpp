// Attention in *words*: integers of 16 bits, whose products cost half as much as those of floats.
// A lane holds a *pair* of them.
//
// Each lane is one row of queries, and a vector of them is a *bundle*. K and V are broadcast, so
// they are never transposed, and no sum or maximum of the softmax crosses lanes. For each tile:
//
//   round_keys      key[p] = K[p] / key_scale[p]; with a null format, it rounds floats of q alike
//   round_values    value[p] = V[p] / value_scale[p]
//   and for each few bundles:
//     word_score    dot[p] = query . key[p]
//     word_softmax  weight[p] = e^(score[p] - largest) * value_scale[p] / a unit of the row's own
//     word_mix      mean = mean * kept + gain * sum of weight[p] * value[p]
//
// The scales keep every sum within 32 bits. None of them depends on another position or row, so
// what is hidden changes no bit.
//
// In Winograd's form, two pairs take two additions and one product, (a0 + b1) . (a1 + b0). That is
// too large by the *excesses* a0 . a1 and b0 . b1, which are summed once for each side. Sums wrap,
// so it gives the very same bits.
//
// KernelArgs::units counts steps of kWordStep positions.
#pragma once

#include <array>
#include <cfloat>
#include <cstdint>

#include "formats/arithmetic.hpp"
#include "jit/attention/attention_plan.hpp"

namespace qj {

inline constexpr int kWordStep = 8;

// A row of K or q is at most this long, and no word of it is larger than that.
inline constexpr float kLongestKey = 46300;
inline constexpr float kLargestKeyWord = 16368;
inline constexpr float kLargestValueWord = 8191;
inline constexpr float kLargestWeightWord = 24575;
// Of a tile's weights before they are rounded, which adds at most a half to each.
inline constexpr float kLargestWeightSum = 262000;
// No scale or unit is under these, so that each has a reciprocal.
inline constexpr float kLeastKeyScale = 0x1p-62F;
inline constexpr float kLeastValueScale = 0x1p-80F;
inline constexpr float kLeastUnit = 0x1p-110F;
// The relative error of a weight before it is rounded.
inline constexpr double kWordWeightError = 1.1e-4;

// The rows of one bundle. Each member has room for the widest vector.
struct alignas(64) BundleState {
  using Vector = std::array<float, 16>;
  using Sums = std::array<std::int32_t, 16>;

  Vector query_scales;  // times ScoreSettings::scale
  Sums query_excesses;
  Vector largest;  // score so far
  Vector total;    // of e^(score - largest) so far
  // What the latest softmax leaves for the mix.
  Vector kept;
  Vector gain;
  Sums weight_excesses;

  void restart() {
    largest.fill(-FLT_MAX);
    total.fill(0);
  }
};

// Where things lie. All sizes count lanes, of four bytes.
//
//   queries   [bundle][pair][lane]       dots, biases   [bundle][position][lane]
//   keys      [position][pair]           weights        [bundle][position / 2][lane]
//   values    [step][5][column]          means          [bundle][column][lane]
//   scales    [4][position]: of the keys, their excesses, of the values, and room for reciprocals
//
// A pair of q or K is two columns that are a vector apart, and one of V two neighbouring positions.
// A step of V starts with the running sum of its excesses, and one more such row ends the last.
struct WordLayout {
  int lanes;
  int tile;

  constexpr int key_pairs(int width) const { return round_up(width, 2 * lanes) / 2; }
  constexpr int columns(int width) const { return round_up(width, lanes); }
  // An odd number of lines, so that a column is spread over all the sets of a cache.
  static constexpr int value_row(int width) { return round_up(width, 16) | 16; }
  static constexpr int value_step(int width) { return (kWordStep / 2 + 1) * value_row(width); }
  constexpr int all_values(int width) const {
    return tile / kWordStep * value_step(width) + value_row(width);
  }
  // Scales are written as whole vectors, which need room past the tile.
  constexpr int key_excesses_at() const { return tile + 16; }
  constexpr int value_scales_at() const { return 2 * key_excesses_at(); }
  constexpr int reciprocals_at() const { return 3 * key_excesses_at(); }
  constexpr int all_scales() const { return 4 * key_excesses_at(); }
  constexpr int bundle_dots() const { return tile * lanes; }
  constexpr int bundle_weights() const { return tile / 2 * lanes; }
};

// The products prefetch at most this many listed lines for each position.
constexpr int word_prefetches(int width) { return ceil_div(width, 32); }

}  // namespace qj
