#include <algorithm>
#include <cmath>
#include <numeric>

#include "dispatch/check/attention_samples.hpp"
#include "dispatch/check/first_use.hpp"
#include "dispatch/check/guarded_buffers.hpp"
#include "dispatch/check/tolerance.hpp"
#include "formats/arithmetic.hpp"
#include "formats/reference/sample.hpp"

namespace qj {
namespace {

constexpr std::int64_t kSoftmaxRows = 5;

// mix(first, rows) must mix kPositionsAtOnce rows of `values`, from that one on.
template <class Mix>
void check_mix(GuardedBuffers& buffers, const AttentionVariant& variant,
               std::span<const float> values, int width, int written, const Mix& mix) {
  Random random(variant.rows);
  const std::vector weights = uniform_floats(random, variant.rows * variant.tile, 0.25F, 1);
  std::vector states(variant.rows, SoftmaxState::empty());
  for (SoftmaxState& state : states) state.factor.fill(random.uniform(0.25F, 1));
  const int stride = std::max(variant.sum_floats, written);
  const std::span sums = buffers.output<float>("the sums", variant.rows * stride);
  const MixRows rows = {buffers.input("the weights", std::span(weights)).data(),
                        buffers.input("the states", std::span(states)).data(), sums.data()};
  for (std::size_t first = 0; first * width < values.size(); first += kPositionsAtOnce) {
    const std::span used = values.subspan(first * width);
    const auto before = [&](int row, int column) {
      return used[(column + row + 1) % width] * static_cast<float>(row + 1);
    };
    for (int i = 0; i < std::ssize(sums); ++i) sums[i] = before(i / stride, i % stride);
    mix(first, rows);
    for (int i = 0; i < std::ssize(sums); ++i) {
      const auto [row, column] = std::div(i, stride);
      float expected = before(row, column);
      if (column >= written) require_equal("a sum beside its own", sums[i], expected);
      if (column >= width) continue;
      expected *= states[row].factor[0];
      for (int p = 0; p < kPositionsAtOnce; ++p)
        expected = std::fma(weights[row * variant.tile + p], used[p * width + column], expected);
      require_equal("a sum", sums[i], expected);
    }
  }
}

void check_score(GuardedBuffers& buffers, const Format& format, const AttentionKernel& kernel) {
  const int width = kernel.variant.width;
  const int rows = kernel.variant.rows;
  const int padded = padded_query_floats(width);
  const SampledValues sample(buffers, format, width);
  Random random(rows);
  std::vector q = uniform_floats(random, rows * padded, 0.5F, 1);
  for (int i = 0; i < std::ssize(q); ++i)
    q[i] *= i % padded >= width ? 0.0F : random.next() % 2 == 0 ? 1.0F : -1.0F;
  const std::span scores = buffers.output<float>("the scores", rows * sample.positions);
  kernel.score(sample.positions / kPanelRows, sample.stored,
               buffers.input("q", std::span(q)).data(), scores.data(), sample.nothing_ahead());
  for (int i = 0; i < std::ssize(scores); ++i) {
    const auto [strip, row] = std::div(i / kPanelRows, rows);
    const float* key = &sample.decoded[(strip * kPanelRows + i % kPanelRows) * width];
    double expected = 0;
    double magnitude = 0;
    for (int column = 0; column < width; ++column) {
      const double term = double{q[row * padded + column]} * key[column];
      expected += term;
      magnitude += std::abs(term);
    }
    require_close("a score", scores[i], expected, magnitude);
  }
}

void check_expand(GuardedBuffers& buffers, const Format& format, const AttentionKernel& kernel) {
  const AttentionVariant& variant = kernel.variant;
  const SampledValues sample(buffers, format, variant.width);
  const std::span expanded = buffers.output<float>(
      "the expanded V", round_up(variant.width, variant.columns) * variant.tile);
  for (std::int64_t first = 0; first < sample.positions; first += variant.tile) {
    const std::int64_t count = std::min<std::int64_t>(variant.tile, sample.positions - first);
    kernel.expand(count, sample.stored.from(first), expanded.data());
    for (int i = 0; i < count * variant.width; ++i) {
      const auto [position, column] = std::div(i, variant.width);
      const int within = column % variant.columns;
      require_equal(
          "a value of V",
          expanded[(column - within) * variant.tile + position * variant.columns + within],
          sample.decoded[first * variant.width + i]);
    }
  }
}

// The first row starts empty and the last sees nothing. The largest score wanders through the tile.
void check_softmax(GuardedBuffers& buffers, Target target, const AttentionKernel& kernel) {
  const int tile = kernel.variant.tile;
  const bool biased = kernel.variant.biased;
  const ScoreSettings settings = {0.375F, 7};
  const auto place = [&](int row, int p) {
    return (p / kPanelRows * kSoftmaxRows + row) * kPanelRows + p % kPanelRows;
  };
  Random random(tile);
  std::vector dots = uniform_floats(random, kSoftmaxRows * tile, -9, 9);
  std::vector biases = uniform_floats(random, kSoftmaxRows * tile, -2, 2);
  std::vector before(kSoftmaxRows, SoftmaxState::empty());
  for (int row = 0; row < kSoftmaxRows; ++row) {
    dots[place(row, static_cast<int>(random.next() % tile))] = -300;
    for (int p = 0; biased && p < tile; ++p) {
      if (row + 1 < kSoftmaxRows && (p + row) % 3 != 0) continue;
      biases[row * tile + p] = -INFINITY;
      dots[place(row, p)] = NAN;
    }
    if (row == 0) continue;
    before[row].largest.fill(row % 2 == 0 ? 11.0F : -1.0F);
    std::generate_n(before[row].sums.begin(), target.lanes(), [&] { return random.uniform(1, 2); });
  }

  const std::span scores = writable_copy(buffers, "the scores", dots);
  const std::span states = writable_copy(buffers, "the states", before);
  const std::span weights = buffers.output<float>("the weights", kSoftmaxRows * tile);
  kernel.softmax(kSoftmaxRows, scores.data(), buffers.input("the biases", std::span(biases)).data(),
                 settings, states.data(), weights.data());

  for (const float left : scores) require_equal("what is left of a score", left, 0);
  for (int row = 0; row < kSoftmaxRows; ++row) {
    std::vector<double> expected(tile);
    for (int p = 0; p < tile; ++p) {
      const double scaled = double{settings.scale} * dots[place(row, p)];
      expected[p] =
          score_by_definition(kernel.variant, scaled, settings.cap, biases[row * tile + p]);
    }
    const double largest = std::max<double>(before[row].largest[0], std::ranges::max(expected));
    const double factor = std::exp(before[row].largest[0] - largest);
    std::vector<double> sums(target.lanes());
    for (int p = 0; p < tile; ++p) {
      const double weight = std::exp(expected[p] - largest);
      require_close("a weight", weights[row * tile + p], weight,
                    weight == 0 ? 0 : weight + kLeastWeight / kTolerance);
      sums[p % target.lanes()] += weight;
    }
    for (int lane = 0; lane < target.lanes(); ++lane) {
      const double sum = sums[lane] + factor * before[row].sums[lane];
      require_close("the largest score", states[row].largest[lane], largest, std::abs(largest));
      require_close("a factor", states[row].factor[lane], factor, factor);
      require_close("a sum of weights", states[row].sums[lane], sum, sum);
    }
  }
}

}  // namespace

void check_first_use(const Format* format, Target target, const AttentionKernel& kernel) {
  const AttentionVariant& variant = kernel.variant;
  GuardedBuffers buffers;
  if (variant.step >= AttentionStep::round_keys) {
    check_word_step(buffers, format, target, kernel);
  } else if (variant.step == AttentionStep::softmax) {
    check_softmax(buffers, target, kernel);
  } else if (variant.step == AttentionStep::score) {
    check_score(buffers, *format, kernel);
  } else if (variant.step == AttentionStep::expand) {
    check_expand(buffers, *format, kernel);
  } else if (variant.step == AttentionStep::mix) {
    const SampledValues sample(buffers, *format, variant.width);
    check_mix(
        buffers, variant, sample.decoded, variant.width, round_up(variant.width, target.lanes()),
        [&](std::int64_t first, const MixRows& rows) {
          kernel.mix(kPositionsAtOnce, sample.stored.from(first), rows, sample.nothing_ahead());
        });
  } else {
    Random random(variant.columns);
    const std::vector values = uniform_floats(random, kPositionsAtOnce * variant.columns, -1, 1);
    const std::array<std::int64_t, kPositionsAtOnce> zeros{};
    const float* slice = buffers.input("the expanded V", std::span(values)).data();
    check_mix(buffers, variant, values, variant.columns, variant.columns,
              [&](std::int64_t /*first*/, const MixRows& rows) {
                kernel.mix(kPositionsAtOnce, StoredRows::of(slice), rows, {0, zeros.data()});
              });
  }
  buffers.require_intact();
}

}  // namespace qj
