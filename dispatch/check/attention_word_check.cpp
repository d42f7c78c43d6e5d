// The steps of word_plan.hpp, against their definitions. Sums of words must be exact.
#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "dispatch/check/attention_samples.hpp"

namespace qj {
namespace {

constexpr int kCheckedSteps = 3;
constexpr int kCheckedPositions = kCheckedSteps * kWordStep;

int word_of(std::int32_t pair, int half) { return static_cast<std::int16_t>(pair >> 16 * half); }

// It wraps, as the kernels' sums do.
std::uint32_t pair_product(std::int32_t a, std::int32_t b) {
  return static_cast<std::uint32_t>(word_of(a, 0) * word_of(b, 0)) +
         static_cast<std::uint32_t>(word_of(a, 1) * word_of(b, 1));
}

// Of `count` pairs that lie `step` apart.
std::uint32_t excess_of(const std::int32_t* pairs, int count, int step) {
  std::uint32_t sum = 0;
  for (int i = 0; i < count; i += 2) sum += pair_product(pairs[i * step], pairs[(i + 1) * step]);
  return sum;
}

std::vector<std::int32_t> random_pairs(Random& random, std::size_t count, float low, float high) {
  std::vector<std::int32_t> pairs(count);
  const auto word = [&] { return static_cast<int>(random.uniform(low, high)); };
  for (std::int32_t& pair : pairs) pair = word() * 0x10000;
  for (std::int32_t& pair : pairs) pair |= word() & 0xFFFF;
  return pairs;
}

void require_sum(const char* what, std::uint32_t actual, std::uint32_t expected) {
  if (actual != expected) require_close(what, actual, expected, 0);
}

// `slack` is the relative error that the value may have had before it was rounded.
void require_rounded(const char* what, int word, double unrounded, double slack) {
  require_close(what, word, unrounded, (0.5 + slack * std::abs(unrounded)) / kTolerance);
}

class WordCheck {
 public:
  WordCheck(GuardedBuffers& buffers, Target target, const AttentionKernel& kernel)
      : buffers_(buffers),
        kernel_(kernel),
        variant_(kernel.variant),
        layout_{target.lanes(), variant_.tile},
        lanes_(layout_.lanes),
        random_(variant_.width + variant_.rows),
        no_lines_(kCheckedPositions * word_prefetches(variant_.width)) {}

  void check_rounding(const Format* format);
  void check_score();
  void check_softmax();
  void check_mix();

 private:
  void check_key(std::span<const float> row, const std::int32_t* pairs, const float* scale) const;
  void check_value(std::span<const float> row, const std::int32_t* pairs, int half,
                   float scale) const;
  void check_softmax_of(int lane, std::span<const double> scores, const float* value_scales,
                        const BundleState& before, const BundleState& after,
                        const std::int32_t* weights) const;
  // Row `index` of a step of V, where 0 is the running excess.
  int value_row_at(int step, int index) const {
    return step * WordLayout::value_step(variant_.width) +
           index * WordLayout::value_row(variant_.width);
  }
  // Kernels take the pointers of WordSteps as writable, but the guards know better.
  template <class T>
  T* input(const char* name, const std::vector<T>& values) {
    return const_cast<T*>(buffers_.input(name, std::span(values)).data());
  }

  GuardedBuffers& buffers_;
  const AttentionKernel& kernel_;
  const AttentionVariant& variant_;
  WordLayout layout_;
  int lanes_;
  Random random_;
  std::vector<std::int64_t> no_lines_;
};

void WordCheck::check_key(std::span<const float> row, const std::int32_t* pairs,
                          const float* scale) const {
  std::vector<double> squares(lanes_);
  double all_squares = 0;
  for (int column = 0; column < variant_.width; ++column) {
    squares[column % lanes_] += double{row[column]} * row[column];
    all_squares += double{row[column]} * row[column];
  }
  if (!(all_squares <= FLT_MAX)) return require_close("a scale of K", *scale, HUGE_VAL, 0);
  const double expected = std::max({std::sqrt(std::ranges::max(squares)) / kLargestKeyWord,
                                    std::sqrt(all_squares) / kLongestKey, double{kLeastKeyScale}});
  require_close("a scale of K", *scale, expected, expected);
  const int count = layout_.key_pairs(variant_.width);
  for (int column = 0; column < 2 * count; ++column) {
    const auto [vector, lane] = std::div(column, lanes_);
    require_rounded("a word of K", word_of(pairs[vector / 2 * lanes_ + lane], vector % 2),
                    column < variant_.width ? double{row[column]} / *scale : 0, kTolerance);
  }
  if (!variant_.winograd) return;
  require_sum("an excess of K", std::bit_cast<std::uint32_t>(scale[layout_.key_excesses_at()]),
              excess_of(pairs, count, 1));
}

void WordCheck::check_value(std::span<const float> row, const std::int32_t* pairs, int half,
                            float scale) const {
  double expected = kLeastValueScale;
  for (const float value : row) {
    if (!std::isfinite(value)) return require_close("a scale of V", scale, HUGE_VAL, 0);
    expected = std::max(expected, std::abs(double{value}) / kLargestValueWord);
  }
  require_close("a scale of V", scale, expected, expected);
  for (int column = 0; column < variant_.width; ++column) {
    require_rounded("a word of V", word_of(pairs[column], half), double{row[column]} / scale,
                    kTolerance);
  }
}

void WordCheck::check_rounding(const Format* format) {
  const int width = variant_.width;
  const int pairs = layout_.key_pairs(width);
  const SampledValues sample = format != nullptr ? SampledValues(buffers_, *format, width)
                                                 : SampledValues(buffers_, width, 2 * pairs);
  const std::span keys = buffers_.output<std::int32_t>("the keys", kCheckedPositions * pairs);
  const std::span values =
      buffers_.output<std::int32_t>("the values", value_row_at(kCheckedSteps, 1));
  const std::span scales = buffers_.output<float>("the scales", layout_.all_scales());
  static_assert(kLeastPositions % kCheckedPositions == 0);
  for (std::int64_t first = 0; first < sample.positions; first += kCheckedPositions) {
    kernel_.round({kCheckedSteps, keys.data(), values.data(), scales.data()},
                  sample.stored.from(first));
    for (int p = 0; p < kCheckedPositions; ++p) {
      const auto row = std::span(sample.decoded).subspan((first + p) * width, width);
      if (variant_.step == AttentionStep::round_keys) {
        check_key(row, &keys[p * pairs], &scales[p]);
        continue;
      }
      const auto [step, within] = std::div(p, kWordStep);
      check_value(row, &values[value_row_at(step, 1 + within / 2)], p % 2,
                  scales[layout_.value_scales_at() + p]);
      for (int column = 0; variant_.winograd && within == 0 && column < width; ++column) {
        const auto at = [&, step = step](int index) {
          return &values[value_row_at(step, index) + column];
        };
        require_sum("an excess of V", *at(kWordStep / 2 + 1),
                    *at(0) + excess_of(at(1), kWordStep / 2, WordLayout::value_row(width)));
      }
    }
  }
}

void WordCheck::check_score() {
  const int pairs = layout_.key_pairs(variant_.width);
  const int bundles = variant_.rows / lanes_;
  const std::vector queries =
      random_pairs(random_, variant_.rows * pairs, -kLargestKeyWord, kLargestKeyWord);
  const std::vector keys =
      random_pairs(random_, kCheckedPositions * pairs, -kLargestKeyWord, kLargestKeyWord);
  const auto query_of = [&](int row) {
    return &queries[row / lanes_ * pairs * lanes_ + row % lanes_];
  };
  std::vector<BundleState> states(bundles);
  for (int row = 0; row < variant_.rows; ++row)
    states[row / lanes_].query_excesses[row % lanes_] = excess_of(query_of(row), pairs, lanes_);
  std::vector<float> scales(layout_.all_scales());
  for (int p = 0; p < kCheckedPositions; ++p)
    scales[layout_.key_excesses_at() + p] =
        std::bit_cast<float>(excess_of(&keys[p * pairs], pairs, 1));

  const std::span dots = buffers_.output<std::int32_t>("the dots", bundles * layout_.bundle_dots());
  kernel_.word_score({kCheckedSteps, input("the keys", keys), nullptr, input("the scales", scales)},
                     input("q", queries), input("the states", states), dots.data(),
                     {0, no_lines_.data()});
  for (int row = 0; row < variant_.rows; ++row) {
    for (int p = 0; p < kCheckedPositions; ++p) {
      std::uint32_t sum = 0;
      for (int i = 0; i < pairs; ++i)
        sum += pair_product(query_of(row)[i * lanes_], keys[p * pairs + i]);
      require_sum("a dot", dots[row / lanes_ * layout_.bundle_dots() + p * lanes_ + row % lanes_],
                  sum);
    }
  }
}

void WordCheck::check_softmax_of(int lane, std::span<const double> scores,
                                 const float* value_scales, const BundleState& before,
                                 const BundleState& after, const std::int32_t* weights) const {
  const double largest = std::max<double>(before.largest[lane], std::ranges::max(scores));
  const double earlier = before.total[lane] * std::exp(before.largest[lane] - largest);
  double total = earlier;
  double all_scaled = 0;
  std::vector<double> scaled(scores.size());
  for (int p = 0; p < kCheckedPositions; ++p) {
    if (std::isinf(scores[p])) continue;
    total += std::exp(scores[p] - largest);
    all_scaled += scaled[p] = std::exp(scores[p] - largest) * value_scales[p];
  }
  const double unit = std::max({std::ranges::max(scaled) / kLargestWeightWord,
                                all_scaled / kLargestWeightSum, double{kLeastUnit}});
  const auto require_near = [](const char* what, double actual, double expected) {
    require_close(what, actual, expected, expected * 2 * kWordWeightError / kTolerance);
  };
  require_close("the largest score", after.largest[lane], largest, 1 + std::abs(largest));
  require_near("a sum of weights", after.total[lane], total);
  require_near("what a mean keeps", after.kept[lane], earlier / std::max(total, 1.0));
  require_near("a gain", after.gain[lane], unit / std::max(total, 1.0));
  const double own_unit = double{after.gain[lane]} * std::max(after.total[lane], 1.0F);
  for (int p = 0; p < kCheckedPositions; ++p) {
    require_rounded("a weight", word_of(weights[p / 2 * lanes_ + lane], p % 2),
                    scaled[p] / own_unit, kWordWeightError + kTolerance);
  }
  if (!variant_.winograd) return;
  require_sum("an excess of weights", after.weight_excesses[lane],
              excess_of(weights + lane, kCheckedPositions / 2, lanes_));
}

// The first row starts empty, and has weights so even that their sum sets the unit. With biases,
// the second sees nothing, and nobody sees the position that holds NaN.
void WordCheck::check_softmax() {
  constexpr int kSpoiled = 11;
  const ScoreSettings settings = {0, 7};
  std::vector scales = uniform_floats(random_, layout_.all_scales(), 0.5F, 1);
  std::vector biases = uniform_floats(random_, kCheckedPositions * lanes_, -0.25F, 0.25F);
  std::vector<std::int32_t> dots(biases.size());
  for (int i = 0; i < std::ssize(dots); ++i) {
    const auto [p, lane] = std::div(i, lanes_);
    dots[i] = static_cast<std::int32_t>(random_.uniform(-1e8F, 1e8F)) * lane;
    if (p == kSpoiled || lane == 1 || (lane > 1 && i % 3 == 0)) biases[i] = -INFINITY;
  }
  if (variant_.biased) scales[kSpoiled] = scales[layout_.value_scales_at() + kSpoiled] = NAN;
  BundleState before{};
  before.restart();
  for (int lane = 0; lane < lanes_; ++lane) {
    before.query_scales[lane] = random_.uniform(2e-9F, 4e-9F);
    if (lane < 2) continue;
    before.largest[lane] = lane % 2 == 0 ? 8.0F : -1.0F;
    before.total[lane] = random_.uniform(1, 3);
  }

  BundleState& after = writable_copy(buffers_, "the state", std::vector{before})[0];
  const std::span weights = buffers_.output<std::int32_t>("the weights", dots.size() / 2);
  kernel_.word_softmax({kCheckedSteps, nullptr, nullptr, input("the scales", scales)},
                       writable_copy(buffers_, "the dots", dots).data(),
                       input("the biases", biases), settings, after, weights.data());
  for (int lane = 0; lane < lanes_; ++lane) {
    std::vector<double> scores(kCheckedPositions);
    for (int p = 0; p < kCheckedPositions; ++p) {
      const double scaled = double{before.query_scales[lane]} * scales[p] * dots[p * lanes_ + lane];
      scores[p] = score_by_definition(variant_, scaled, settings.cap, biases[p * lanes_ + lane]);
    }
    check_softmax_of(lane, scores, &scales[layout_.value_scales_at()], before, after,
                     weights.data());
  }
}

void WordCheck::check_mix() {
  const int columns = layout_.columns(variant_.width);
  const int bundles = variant_.rows / lanes_;
  const std::vector weights =
      random_pairs(random_, bundles * layout_.bundle_weights(), 0, kLargestWeightWord);
  std::vector values =
      random_pairs(random_, value_row_at(kCheckedSteps, 1), -kLargestValueWord, kLargestValueWord);
  for (int i = 0; i < kCheckedSteps * columns; ++i) {
    const auto [step, column] = std::div(i, columns);
    values[value_row_at(step + 1, 0) + column] =
        values[value_row_at(step, 0) + column] +
        excess_of(&values[value_row_at(step, 1) + column], kWordStep / 2, value_row_at(0, 1));
  }
  const auto weights_of = [&](int bundle, int lane) {
    return &weights[bundle * layout_.bundle_weights() + lane];
  };
  std::vector<BundleState> states(bundles);
  for (int row = 0; row < variant_.rows; ++row) {
    const auto [bundle, lane] = std::div(row, lanes_);
    states[bundle].kept[lane] = random_.uniform(0.25F, 1);
    states[bundle].gain[lane] = random_.uniform(1e-9F, 2e-9F);
    states[bundle].weight_excesses[lane] =
        excess_of(weights_of(bundle, lane), kCheckedPositions / 2, lanes_);
  }
  const std::vector before = uniform_floats(random_, variant_.rows * columns, -1, 1);
  const std::span means = writable_copy(buffers_, "the means", before);
  kernel_.word_mix({kCheckedSteps, nullptr, input("the values", values), nullptr},
                   input("the weights", weights), input("the states", states), means.data(),
                   {0, no_lines_.data()});
  for (int i = 0; i < std::ssize(means); ++i) {
    const int lane = i % lanes_;
    const auto [bundle, column] = std::div(i / lanes_, columns);
    std::uint32_t sum = 0;
    for (int pair = 0; pair < kCheckedPositions / 2; ++pair) {
      const auto [step, within] = std::div(pair, kWordStep / 2);
      sum += pair_product(weights_of(bundle, lane)[pair * lanes_],
                          values[value_row_at(step, 1 + within) + column]);
    }
    const BundleState& state = states[bundle];
    require_equal("a mean", means[i],
                  std::fma(static_cast<float>(static_cast<std::int32_t>(sum)), state.gain[lane],
                           state.kept[lane] * before[i]));
  }
}

}  // namespace

void check_word_step(GuardedBuffers& buffers, const Format* format, Target target,
                     const AttentionKernel& kernel) {
  WordCheck check(buffers, target, kernel);
  switch (kernel.variant.step) {
    case AttentionStep::word_score: return check.check_score();
    case AttentionStep::word_softmax: return check.check_softmax();
    case AttentionStep::word_mix: return check.check_mix();
    default: return check.check_rounding(format);
  }
}

}  // namespace qj
