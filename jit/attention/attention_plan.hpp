// The programs of attention, beside the product that gives q . K^T.
//
// A *tile* of cached positions passes through three steps, for some rows of queries:
//
//   scores = q . K^T             an ordinary product, which leaves them by strip and then by row
//   softmax                      turns them into weights, against each row's largest score so far
//   mix                          sums = sums * factor + weights . V
//
// Few exact rows get their scores from `score`, which spares the product's transposing of K.
// For few rows, `mix` decodes V itself. For many, `expand` does so once, in slices of columns, and
// `mix_expanded` takes one slice for one group of rows after another.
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

enum class AttentionStep { score, softmax, mix, expand, mix_expanded };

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

  bool operator==(const AttentionVariant&) const = default;
};

// What the pointers of KernelArgs are to these programs. KernelArgs::units counts the rows of
// `softmax`, the strips of `score` and the positions of the others. kStored moves by its
// strip_step.
namespace attention_pointer {
inline constexpr Pointer kStored = Pointer::weights;
inline constexpr Pointer kExpanded = Pointer::expanded;
inline constexpr Pointer kWeights = Pointer::activations;
inline constexpr Pointer kStates = Pointer::header;
inline constexpr Pointer kSums = Pointer::sums;
// A list of offsets to prefetch, from whichever of kStored and kExpanded the step does not read.
// `mix_expanded` takes one for each position; `score` and `mix` as many as a row has lines.
inline constexpr Pointer kAhead = Pointer::prefetch;
inline constexpr Pointer kQueries = Pointer::activations;
// These three are for `softmax`, which leaves zeros in place of the scores.
inline constexpr Pointer kScores = Pointer::sums;
inline constexpr Pointer kBiases = Pointer::weights;
inline constexpr Pointer kSettings = Pointer::expanded;
}  // namespace attention_pointer

// For `score`, a row of q is padded with zeros to this many floats.
constexpr int padded_query_floats(int width) { return (width + 15) / 16 * 16; }

// `format` may be null for the steps that do not read the cache.
Program plan_attention(const Format* format, Target target, const AttentionVariant& variant);

}  // namespace qj
