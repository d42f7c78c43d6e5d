// FLASH_ATTN_EXT, wherever its cache lies.
#include <bit>
#include <cmath>

#include "graph/nodes.hpp"

namespace quantjit::llama {
namespace {

enum Source { kQ, kKeys, kValues, kMask, kSinks, kRows, kSourceCount };
// The last two are a wish for precision and a hint of sparsity, which change no result.
enum Parameter { kScale, kMaxBias, kSoftcap, kPrecision, kMostSeen, kParameterCount };

// A stride of zero would mean something else to the library.
bool has_rows_of(const Tensor& tensor, std::size_t element_bytes, std::size_t alignment) {
  for (int axis = 1; axis < 4; ++axis) {
    if (tensor.counts[axis] > 1 && (tensor.steps[axis] == 0 || tensor.steps[axis] % alignment != 0))
      return false;
  }
  return tensor.steps[0] == element_bytes;
}

bool is_array_of(const Tensor& tensor, int type) {
  return tensor.type == type && tensor.is_contiguous();
}

void require_known_form(const Tensor& op) {
  require(op.has_at_most(kSourceCount, kParameterCount), kUnknownForm);
  require(op.parameter(kScale) != 0, "its scale is zero");
  const Tensor& q = *op.sources[kQ];
  require(q.type == kF32Type && has_rows_of(q, 4, 4) && is_array_of(op, kF32Type),
          "its queries or its result are no rows of f32");
  const Tensor* rows = op.sources[kRows];
  require(rows == nullptr || (is_array_of(*rows, kI32Type) && rows->rows() == q.counts[3]),
          "it lacks a list of rows for each sequence");
  require(op.sources[kSinks] == nullptr || is_array_of(*op.sources[kSinks], kF32Type),
          "its sinks are no array of f32");
  const Tensor* mask = op.sources[kMask];
  if (mask == nullptr) return;
  const std::int64_t positions = rows != nullptr ? rows->counts[0] : op.sources[kKeys]->counts[1];
  require(mask->type == kF16Type && has_rows_of(*mask, 2, 2) && mask->counts[0] >= positions &&
              mask->counts[1] >= q.counts[1],
          "its mask is no row of f16 for each token");
  for (const int axis : {2, 3}) {
    require(mask->counts[axis] == 1 || mask->counts[axis] == q.counts[axis],
            "its mask repeats among the heads or the sequences");
  }
}

// ALiBi's slopes fall geometrically. Heads past a power of two take the steps in between.
std::vector<float> alibi_slopes(float max_bias, std::uint64_t heads) {
  std::vector<float> slopes(max_bias > 0 ? heads : 0);
  const std::uint64_t first_series = std::bit_floor(heads);
  for (std::uint64_t head = 0; head < slopes.size(); ++head) {
    const double steps = head < first_series ? head + 1.0 : (head - first_series) + 0.5;
    slopes[head] = static_cast<float>(std::exp2(-max_bias * steps / first_series));
  }
  return slopes;
}

template <class T>
std::span<T> elements_of(Builder& to, const Tensor* tensor) {
  if (tensor == nullptr) return {};
  std::size_t bytes = sizeof(T) * tensor->counts[0];
  for (int axis = 1; axis < 4; ++axis) bytes += (tensor->counts[axis] - 1) * tensor->steps[axis];
  return {to.address<T>(*tensor), bytes / sizeof(T)};
}

Cache cache_of(Builder& to, const Tensor& tensor) {
  const TypeMap::CacheType& type = to.plugin.types.cache_type(tensor.type);
  require(has_rows_of(tensor, type.block_bytes, 1), "its cache is not stored row by row");
  const std::size_t size = elements_of<std::byte>(to, &tensor).size() - tensor.counts[0] +
                           tensor.counts[0] / type.block_weights * type.block_bytes;
  const auto count = [&](int axis) { return static_cast<std::uint64_t>(tensor.counts[axis]); };
  return {.format = type.format,
          .bytes = {to.address(tensor), size},
          .sequences = count(3),
          .positions = count(1),
          .heads = count(2),
          .width = count(0),
          .sequence_stride = tensor.steps[3],
          .position_stride = tensor.steps[1],
          .head_stride = tensor.steps[2]};
}

AttentionOptions options_of(Builder& to, const Tensor& op) {
  const Tensor& q = *op.sources[kQ];
  const Tensor* mask = op.sources[kMask];
  const auto mask_stride = [&](int axis) {
    return mask != nullptr && mask->counts[axis] > 1 ? mask->steps[axis] / 2 : 0;
  };
  return {.activations = to.plugin.settings.mode,
          .sequences = static_cast<std::uint64_t>(q.counts[3]),
          .tokens = static_cast<std::uint64_t>(q.counts[1]),
          .heads = static_cast<std::uint64_t>(q.counts[2]),
          .q_sequence_stride = q.steps[3] / 4,
          .q_token_stride = q.steps[1] / 4,
          .q_head_stride = q.steps[2] / 4,
          .scale = op.parameter(kScale),
          .softcap = op.parameter(kSoftcap),
          .rows = elements_of<const std::int32_t>(to, op.sources[kRows]),
          .mask = elements_of<const Float16>(to, mask),
          .mask_sequence_stride = mask_stride(3),
          .mask_head_stride = mask_stride(2),
          .mask_token_stride = mask_stride(1),
          .mask_factors =
              to.constant(alibi_slopes(mask != nullptr ? op.parameter(kMaxBias) : 0, op.counts[1])),
          .sinks = elements_of<const float>(to, op.sources[kSinks])};
}

}  // namespace

void add_attention(Builder& builder, const Tensor& op) {
  require_known_form(op);
  const Context& context = builder.plugin.context;
  const Attention attention(elements_of<const float>(builder, op.sources[kQ]),
                            cache_of(builder, *op.sources[kKeys]),
                            cache_of(builder, *op.sources[kValues]),
                            elements_of<float>(builder, &op), options_of(builder, op));
  const auto kernel = attention.kernel(context);
  require(kernel.isa != QJ_ISA_SCALAR || context.info().isa == QJ_ISA_SCALAR, kernel.reason);
  builder.graph.add(attention);
}

}  // namespace quantjit::llama
