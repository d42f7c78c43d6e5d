// The programs of attention, beside the product that gives q . K^T.
//
// A *tile* of cached positions passes through three steps, for some rows of queries:
//
//   scores = q . K^T             an ordinary product, which leaves them by strip and then by row
//   softmax                      turns them into weights, against each row's largest score so far,
//                                and leaves zeros in their place
//   mix                          sums = sums * factor + weights . V
//
// Few exact rows get their scores from `score`, which spares the product's transposing of K.
// For few rows, `mix` decodes V itself. For many, `expand` does so once, in slices of columns, and
// `mix_expanded` takes one slice for one group of rows after another.
//
// In `auto`, many rows take other steps, which word_plan.hpp describes.
//
// KernelArgs::units counts the rows of `softmax`, the strips of `score` and the positions of the
// others. Pointer::weights is the cache, and moves by its strip_step; Pointer::probabilities holds
// the weights of the softmax. Pointer::prefetch lists offsets from Pointer::ahead: one for each
// position in `mix_expanded`, and as many as a row has lines in `score` and `mix`.
#pragma once

#include <array>
#include <cfloat>

#include "formats/descriptor/format.hpp"
#include "jit/ir/program.hpp"

namespace qj {

// One row's softmax so far. Each member has room for the widest vector.
struct alignas(64) SoftmaxState {
  using Vector = std::array<float, 16>;

  Vector largest;  // score, in every lane that the kernel has
  Vector sums;     // of the weights, lane by lane
  Vector factor;   // by which the latest tile shrank all earlier weights

  static SoftmaxState empty() {
    SoftmaxState state{};
    state.largest.fill(-FLT_MAX);
    state.factor.fill(1);
    return state;
  }
};

// score = scale * dot, or if capped, cap * tanh(scale * dot).
struct ScoreSettings {
  float scale;
  float cap;
};

// A weight under this, against the largest, counts as zero. That keeps slow subnormals away.
inline constexpr float kLeastWeight = 0x1p-63F;

enum class AttentionStep {
  score,
  softmax,
  mix,
  expand,
  mix_expanded,
  round_keys,
  round_values,
  word_score,
  word_softmax,
  word_mix
};

// A step leaves at zero what it does not depend on.
struct AttentionVariant {
  AttentionStep step;
  int tile = 0;         // positions; also the floats between rows of weights, or of biases
  int rows = 0;         // that `score` or a mix takes at once
  int width = 0;        // of K or V
  int columns = 0;      // in a slice
  int sum_floats = 0;   // between rows of sums
  bool biased = false;  // softmax adds a bias to each score, and -infinity hides even a NaN
  bool capped = false;
  bool winograd = false;  // its products of words take that form, or it prepares for ones that do

  bool operator==(const AttentionVariant&) const = default;
};

// For `score`, a row of q is padded with zeros to this many floats.
constexpr int padded_query_floats(int width) { return (width + 15) / 16 * 16; }

// `format` may be null for the steps that do not read the cache.
Program plan_attention(const Format* format, Target target, const AttentionVariant& variant);

}  // namespace qj
