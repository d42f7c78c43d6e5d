#include "graph/flash_attention.hpp"

#include <quantjit/attention.hpp>

#include <bit>
#include <cmath>

namespace quantjit::llama {
namespace {

enum Source { kQ, kKeys, kValues, kMask, kSinks, kRows, kSourceCount };
// The last two are a wish for precision and a hint of sparsity, which change no result.
enum Parameter { kScale, kMaxBias, kSoftcap, kPrecision, kMostSeen, kParameterCount };

float parameter(const Tensor& op, Parameter which) {
  return std::bit_cast<float>(op.parameters[which]);
}

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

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
  require(parameter(op, kScale) != 0, "its scale is zero");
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
std::span<T> elements_of(const Tensor* tensor) {
  if (tensor == nullptr) return {};
  std::size_t bytes = sizeof(T) * tensor->counts[0];
  for (int axis = 1; axis < 4; ++axis) bytes += (tensor->counts[axis] - 1) * tensor->steps[axis];
  return {reinterpret_cast<T*>(tensor->data), bytes / sizeof(T)};
}

// A node as the library takes it.
class Call {
 public:
  Call(Plugin& plugin, const Tensor& op)
      : slopes_(
            alibi_slopes(op.sources[kMask] != nullptr ? parameter(op, kMaxBias) : 0, op.counts[1])),
        attention(elements_of<const float>(op.sources[kQ]), cache_of(plugin, *op.sources[kKeys]),
                  cache_of(plugin, *op.sources[kValues]), elements_of<float>(&op),
                  options_of(plugin, op)) {}

 private:
  static Cache cache_of(Plugin& plugin, const Tensor& tensor) {
    const TypeMap::CacheType& type = plugin.types.cache_type(tensor.type);
    require(has_rows_of(tensor, type.block_bytes, 1), "its cache is not stored row by row");
    const std::size_t size = elements_of<std::byte>(&tensor).size() - tensor.counts[0] +
                             tensor.counts[0] / type.block_weights * type.block_bytes;
    const auto count = [&](int axis) { return static_cast<std::uint64_t>(tensor.counts[axis]); };
    return {.format = type.format,
            .bytes = {tensor.data, size},
            .sequences = count(3),
            .positions = count(1),
            .heads = count(2),
            .width = count(0),
            .sequence_stride = tensor.steps[3],
            .position_stride = tensor.steps[1],
            .head_stride = tensor.steps[2]};
  }

  AttentionOptions options_of(const Plugin& plugin, const Tensor& op) const {
    const Tensor& q = *op.sources[kQ];
    const Tensor* mask = op.sources[kMask];
    const auto mask_stride = [&](int axis) {
      return mask != nullptr && mask->counts[axis] > 1 ? mask->steps[axis] / 2 : 0;
    };
    return {.activations = plugin.settings.mode,
            .sequences = static_cast<std::uint64_t>(q.counts[3]),
            .tokens = static_cast<std::uint64_t>(q.counts[1]),
            .heads = static_cast<std::uint64_t>(q.counts[2]),
            .q_sequence_stride = q.steps[3] / 4,
            .q_token_stride = q.steps[1] / 4,
            .q_head_stride = q.steps[2] / 4,
            .scale = parameter(op, kScale),
            .softcap = parameter(op, kSoftcap),
            .rows = elements_of<const std::int32_t>(op.sources[kRows]),
            .mask = elements_of<const Float16>(mask),
            .mask_sequence_stride = mask_stride(3),
            .mask_head_stride = mask_stride(2),
            .mask_token_stride = mask_stride(1),
            .mask_factors = slopes_,
            .sinks = elements_of<const float>(op.sources[kSinks])};
  }

  std::vector<float> slopes_;

 public:
  const Attention attention;
};

}  // namespace

bool FlashAttention::takes(const Tensor& op) {
  if (!plugin_.settings.serves_attention) return false;
  const Host& host = plugin_.host;
  // Without flash attention, the heads' scores go through a softmax with a mask.
  if (op.op == host.soft_max && op.sources[1] != nullptr && op.counts[2] > 1 &&
      !has_advised_.load(std::memory_order_relaxed) && !has_advised_.exchange(true)) {
    say("attention is left to ggml, because flash attention is off; pass `-fa on`, or "
        "`flash_attn=True` in llama-cpp-python");
  }
  return op.op == host.flash_attention && op.counts[0] * op.rows() != 0 &&
         op.sources[kKeys]->rows() != 0;
}

std::size_t FlashAttention::work_bytes(const Tensor& op) const {
  require_known_form(op);
  return Call(plugin_, op).attention.workspace_size(context());
}

void FlashAttention::run(const Tensor& op, Turn& turn) const {
  using Work = std::span<std::byte>;
  std::optional<Call> call;
  turn.all([&](Work work, std::uint64_t ith, std::uint64_t nth) {
    require_known_form(op);
    const Attention& attention = call.emplace(plugin_, op).attention;
    const auto kernel =
        detail::query<qj_kernel_info>(qj_attention_get_kernel, context().handle(), attention.get());
    require(kernel.isa != QJ_ISA_SCALAR || context().info().isa == QJ_ISA_SCALAR, kernel.reason);
    attention.prepare(context(), work, ith, nth);
  });
  turn.take_shares(
      [&](std::uint64_t threads) { return call->attention.share_count(context(), threads); },
      [&](Work work, std::uint64_t ith, std::uint64_t nth) {
        call->attention.compute(context(), work, ith, nth);
      });
}

}  // namespace quantjit::llama
