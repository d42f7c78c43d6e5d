#include "support/attention_case.hpp"

#include <cmath>
#include <numeric>

#include "support/guarded.hpp"

namespace test {
namespace {

double largest_magnitude(std::span<const float> values) {
  double largest = 1e-30;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

double largest_in(const TestCache& cache) {
  const quantjit::Cache view = cache.view();
  return largest_magnitude(
      {cache.values(0, 0, 0).data(), view.sequences * view.positions * view.heads * view.width});
}

}  // namespace

TestCache::TestCache(const Format& format, const Shape& shape, bool head_major, unsigned seed)
    : layout_{format, {}, shape.sequences, shape.positions, shape.heads, shape.width},
      row_bytes_(format.packed_size(Order::row_major, {1, shape.width})) {
  layout_.position_stride = head_major ? row_bytes_ + 3 : shape.heads * row_bytes_;
  layout_.head_stride = head_major ? shape.positions * layout_.position_stride : row_bytes_;
  layout_.sequence_stride = shape.heads * shape.positions * (row_bytes_ + 3) + 1;
  const std::uint64_t rows = shape.sequences * shape.positions * shape.heads;
  const AnyWeights weights =
      AnyWeights::random(format, Order::row_major, {rows, shape.width}, seed);
  values_ = weights.dequantize();
  for (std::uint64_t row = 0; row < rows; ++row) {
    const std::uint64_t at = offset(row / shape.heads / shape.positions,
                                    row / shape.heads % shape.positions, row % shape.heads);
    bytes_.resize(std::max<std::uint64_t>(bytes_.size(), at + row_bytes_), std::byte{0xFF});
    std::copy_n(&weights.bytes()[row * row_bytes_], row_bytes_, &bytes_[at]);
  }
}

std::uint64_t TestCache::offset(std::uint64_t sequence, std::uint64_t position,
                                std::uint64_t head) const {
  return sequence * layout_.sequence_stride + position * layout_.position_stride +
         head * layout_.head_stride;
}

quantjit::Cache TestCache::view() const {
  quantjit::Cache view = layout_;
  view.bytes = bytes_;
  return view;
}

std::span<const float> TestCache::values(std::uint64_t sequence, std::uint64_t position,
                                         std::uint64_t head) const {
  const std::uint64_t row =
      (sequence % layout_.sequences * layout_.positions + position) * layout_.heads + head;
  return std::span(values_).subspan(row * layout_.width, layout_.width);
}

void TestCache::spoil(std::uint64_t sequence, std::uint64_t position) {
  for (std::uint64_t head = 0; head < layout_.heads; ++head)
    std::fill_n(&bytes_[offset(sequence, position, head)], row_bytes_, std::byte{0xFF});
}

AttentionCase::AttentionCase(TestCache of_keys, TestCache of_values,
                             const quantjit::AttentionOptions& options)
    : keys(std::move(of_keys)),
      values(std::move(of_values)),
      options(options),
      q(gaussian(options.sequences * options.tokens * options.heads * keys.view().width, 7)) {
  const auto scale = static_cast<float>(4 / largest_in(keys));
  for (float& value : q) value *= scale;
}

Floats AttentionCase::new_result() const {
  return Floats(options.sequences * options.tokens * options.heads * values.view().width, NAN);
}

// The caches end at pages without access.
Floats AttentionCase::attend(const Context& context) const {
  Floats y = new_result();
  quantjit::Cache k = keys.view();
  quantjit::Cache v = values.view();
  const Guarded<std::byte> key_bytes(k.bytes, Against::end, false);
  const Guarded<std::byte> value_bytes(v.bytes, Against::end, false);
  k.bytes = key_bytes.values();
  v.bytes = value_bytes.values();
  quantjit::Attention(q, k, v, y, options).run(context);
  return y;
}

Floats AttentionCase::attend_in_shares(const Context& context, std::uint64_t nth) const {
  Floats y = new_result();
  const quantjit::Attention call(q, keys.view(), values.view(), y, options);
  Bytes workspace(call.workspace_size(context), std::byte{0xA5});
  for (std::uint64_t ith = nth; ith-- > 0;) call.prepare(context, workspace, ith, nth);
  for (std::uint64_t ith = nth; ith-- > 0;) call.compute(context, workspace, ith, nth);
  return y;
}

std::int64_t AttentionCase::positions() const {
  return options.rows.empty() ? keys.view().positions : options.rows.size() / options.sequences;
}

double AttentionCase::bias(std::uint64_t sequence, std::int64_t token, std::uint64_t head,
                           std::int64_t position) const {
  const std::int64_t length = options.lengths.empty() ? positions() : options.lengths[sequence];
  const std::int64_t distance =
      length - static_cast<std::int64_t>(options.tokens) + token - position;
  const bool is_causal = options.causal || options.window != 0;
  if (position >= length || (is_causal && distance < 0) ||
      (options.window != 0 && distance >= options.window)) {
    return -HUGE_VAL;
  }
  double bias = 0;
  if (!mask.empty()) {
    const std::uint64_t stride =
        options.mask_token_stride != 0 ? options.mask_token_stride : positions();
    bias = mask[sequence * options.mask_sequence_stride + head * options.mask_head_stride +
                token * stride + position];
  }
  if (!options.mask_factors.empty() && std::isfinite(bias)) bias *= options.mask_factors[head];
  return options.alibi.empty() ? bias : bias - options.alibi[head] * std::abs(distance);
}

Floats AttentionCase::expected() const {
  const std::uint64_t key_width = keys.view().width;
  const std::uint64_t width = values.view().width;
  const std::uint64_t group = options.heads / keys.view().heads;
  const std::int64_t count = positions();
  const double scale = options.scale != 0 ? options.scale : 1 / std::sqrt(key_width);
  Floats y = new_result();
  for (std::uint64_t row = 0; row < y.size() / width; ++row) {
    const std::uint64_t head = row % options.heads;
    const std::uint64_t sequence = row / options.heads / options.tokens;
    double total = options.sinks.empty() ? 0 : std::exp(double{options.sinks[head]});
    std::vector<double> sums(width);
    for (std::int64_t position = 0; position < count; ++position) {
      const std::int64_t stored =
          options.rows.empty() ? position : options.rows[sequence * count + position];
      const double added = bias(sequence, row / options.heads % options.tokens, head, position);
      if (stored < 0 || std::isinf(added)) continue;
      const float* key = keys.values(sequence, stored, head / group).data();
      double score = 0;
      for (std::uint64_t i = 0; i < key_width; ++i)
        score += scale * q[row * key_width + i] * key[i];
      if (options.softcap != 0) score = options.softcap * std::tanh(score / options.softcap);
      const double weight = std::exp(score + added);
      const float* value = values.values(sequence, stored, head / group).data();
      for (std::uint64_t i = 0; i < width; ++i) sums[i] += weight * value[i];
      total += weight;
    }
    for (std::uint64_t i = 0; i < width; ++i) y[row * width + i] = total == 0 ? 0 : sums[i] / total;
  }
  return y;
}

double AttentionCase::error(const Floats& y) const {
  Floats differences = expected();
  for (std::size_t i = 0; i < y.size(); ++i)
    differences[i] = std::isnan(y[i]) ? INFINITY : differences[i] - y[i];
  return largest_magnitude(differences) / largest_in(values);
}

}  // namespace test
