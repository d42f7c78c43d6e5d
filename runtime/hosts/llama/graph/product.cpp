#include "graph/product.hpp"

#include "foreign/tensors.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {
namespace {

// Floats from each row to the next; 0 if that varies, or if rows overlap.
std::uint64_t row_stride(const Tensor& tensor) {
  const std::size_t dense = sizeof(float) * tensor.counts[0];
  std::size_t step = dense;
  std::int64_t rows = 1;
  for (int axis = 1; axis < 4; rows *= tensor.counts[axis++]) {
    if (tensor.counts[axis] == 1) continue;
    if (rows == 1) step = tensor.steps[axis];
    if (tensor.steps[axis] != step * rows) return 0;
  }
  return step >= dense && step % sizeof(float) == 0 ? step / sizeof(float) : 0;
}

AnyWeights weights_of(Plugin& plugin, const Tensor& op) {
  require(plugin.host.has_known_form(op), kUnknownForm);
  const Tensor& weights = *op.sources[0];
  if (is_foreign(&weights)) return foreign_weights(plugin.host, weights);
  if (!plugin.host.is_ordinary(weights.stored().buffer)) return weight_of(weights)->served();
  if (std::optional<AnyWeights> copy = plugin.late_copies.find(weights)) return *copy;
  return view_of(*plugin.types.match(weights).format, Order::row_major, shape_of(weights),
                 weights.data);
}

// ggml, too, rounds x to bf16 for such weights.
Activations mode_of(const Plugin& plugin, const Tensor& op) {
  if (plugin.host.wants_exact(op) || op.sources[0]->type == kF32Type) return Activations::f32;
  const Activations mode = plugin.settings.mode;
  return mode == Activations::i8 && op.sources[0]->type == kBf16Type ? Activations::bf16 : mode;
}

template <class T>
std::span<const T> all_of(const qj_tensor& dense) {
  return {static_cast<const T*>(dense.data),
          dense.counts[0] * dense.counts[1] * dense.counts[2] * dense.counts[3]};
}

template <class T>
std::span<const T> contiguous(Builder& to, const Tensor* tensor) {
  if (tensor == nullptr) return {};
  const qj_tensor given = to[tensor];
  require(given.type == (std::is_same_v<T, float> ? QJ_ELEMENT_F32 : QJ_ELEMENT_I32), kUnknownForm);
  if (tensor->is_contiguous()) return all_of<T>(given);
  return all_of<T>(
      to.add({.op = QJ_OP_COPY, .y = to.temporary(tensor->counts, given.type), .x = given}));
}

// The matrix of each row, where ggml spreads a stack of them over the batch.
std::vector<std::int32_t> matrices_in_turn(const Tensor& op) {
  const Tensor& weights = *op.sources[0];
  std::vector<std::int32_t> matrices;
  for (std::int64_t i3 = 0; i3 < op.counts[3]; ++i3) {
    for (std::int64_t i2 = 0; i2 < op.counts[2]; ++i2) {
      matrices.insert(matrices.end(), op.counts[1],
                      i3 * weights.counts[3] / op.counts[3] * weights.counts[2] +
                          i2 * weights.counts[2] / op.counts[2]);
    }
  }
  return matrices;
}

// They go to a temporary in any case, since y may take the place where they lay.
std::span<const float> multiplied(Builder& to, const std::vector<const Tensor*>& factors) {
  qj_tensor all =
      to.add({.op = QJ_OP_COPY, .y = to.temporary(factors[0]->counts), .x = to[factors[0]]});
  for (const Tensor* other : std::span(factors).subspan(1))
    to.add({.op = QJ_OP_MULTIPLY, .y = all, .x = all, .z = to[other]});
  return all_of<float>(all);
}

}  // namespace

std::optional<Glu> Glu::of(std::string_view name, const Tensor& op) {
  Glu glu = {Gating::silu, op.sources[1] == nullptr && op.parameters[1] != 0};
  if (name == "GEGLU" || name == "GEGLU_ERF") {
    glu.gating = name == "GEGLU" ? Gating::gelu_tanh : Gating::gelu;
  } else if (name == "SWIGLU_OAI" || name == "SWIGLU_CLAMP") {
    glu.limit = op.parameter(3);
    if (name == "SWIGLU_OAI") std::tie(glu.slope, glu.shift) = std::pair(op.parameter(2), 1);
    require(glu.limit > 0 && (glu.shift == 0 || glu.slope != 0), "its limit or its slope is zero");
  } else if (name != "SWIGLU") {
    return {};
  }
  return glu;
}

void add_product(Builder& to, const ProductParts& parts) {
  const Tensor& op = *parts.product;
  const Tensor& x = *op.sources[1];
  AnyWeights weights = weights_of(to.plugin, op);
  MatmulOptions options = {.activations = mode_of(to.plugin, op),
                           .bias = contiguous<float>(to, parts.bias),
                           .gating = parts.glu.gating,
                           .gate_bias = contiguous<float>(to, parts.gate_bias),
                           .limit = parts.glu.limit,
                           .shift = parts.glu.shift,
                           .slope = parts.glu.slope};
  if (parts.gate == &op) {
    const std::uint64_t half = weights.out() / 2;
    options.gate = weights.rows(parts.glu.is_swapped ? half : 0, half);
    weights = weights.rows(parts.glu.is_swapped ? 0 : half, half);
  } else if (parts.gate != nullptr) {
    require(mode_of(to.plugin, *parts.gate) == options.activations,
            "its gate rounds x differently");
    options.gate = weights_of(to.plugin, *parts.gate);
  }
  if (op.op == to.plugin.host.mul_mat_id) {
    require(x.counts[1] == 1 || x.counts[1] == op.counts[1],
            "its rows of x repeat among the experts");
    options.chosen = op.counts[1] / x.counts[1];
    options.experts = contiguous<std::int32_t>(to, op.sources[2]);
  } else if (weights.experts() != 1) {
    options.chosen = 1;
    options.experts = to.constant(matrices_in_turn(op));
  }
  if (!parts.factors.empty()) {
    options.summed = op.counts[1];
    options.factors = multiplied(to, parts.factors);
  }
  require(parts.result->is_contiguous(), "its result has gaps");
  const std::uint64_t stride = row_stride(x);
  const std::span<const float> rows =
      stride != 0 ? std::span<const float>(to.address<float>(x), x.rows() * stride)
                  : contiguous<float>(to, &x);
  to.graph.add(Matmul(x.rows(), rows, stride, weights,
                      std::span(to.address<float>(*parts.result), parts.result->size()), 0,
                      options));
}

}  // namespace quantjit::llama
