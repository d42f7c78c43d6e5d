#include "graph/nodes.hpp"

#include <cmath>

#include "foreign/tensors.hpp"
#include "graph/product.hpp"
#include "graph/recurrences.hpp"
#include "weights/buffer_type.hpp"
#include "weights/in_place.hpp"

namespace quantjit::llama {
namespace {

using Add = void (*)(Builder& to, const Tensor& op);

template <qj_op kOp>
void binary(Builder& to, const Tensor& op) {
  to.add({.op = kOp, .y = to[&op], .x = to[op.sources[0]], .z = to[op.sources[1]]});
}

template <qj_op kOp>
void unary(Builder& to, const Tensor& op) {
  to.add({.op = kOp, .y = to[&op], .x = to[op.sources[0]]});
}

template <qj_op kOp>
void with_parameters(Builder& to, const Tensor& op) {
  to.add({.op = kOp,
          .y = to[&op],
          .x = to[op.sources[0]],
          .a = op.parameter(0),
          .b = op.parameter(1)});
}

void relu(Builder& to, const Tensor& op) {
  to.add({.op = QJ_OP_CLAMP, .y = to[&op], .x = to[op.sources[0]], .b = INFINITY});
}

void square(Builder& to, const Tensor& op) {
  to.add({.op = QJ_OP_MULTIPLY, .y = to[&op], .x = to[op.sources[0]], .z = to[op.sources[0]]});
}

void softmax(Builder& to, const Tensor& op) {
  require(op.parameter(0) != 0, "its scale is zero");
  with_parameters<QJ_OP_SOFTMAX>(to, op);
}

// The values keep their order, whatever the shapes are.
void copy(Builder& to, const Tensor& op) {
  const Tensor& source = *op.sources[0];
  qj_tensor x = to[&source];
  qj_tensor y = to[&op];
  const bool rows_are_dense =
      source.steps[0] == source.stored().steps[0] && op.steps[0] == op.stored().steps[0];
  require(source.type == op.type ||
              (rows_are_dense && (source.type == kF32Type) != (op.type == kF32Type)),
          "it converts scattered values");
  if (op.counts != source.counts && op.is_contiguous()) {
    y = reshaped(y, source.counts);
  } else if (op.counts != source.counts) {
    if (!source.is_contiguous()) {
      require(source.type == kF32Type, "it changes the shape of scattered values");
      x = to.add({.op = QJ_OP_COPY, .y = to.temporary(source.counts), .x = x});
    }
    x = reshaped(x, op.counts);
  }
  to.add({.op = QJ_OP_COPY, .y = y, .x = x});
}

// It clears a recurrent state, among nodes that only fuse if all are ours.
void fill_floats(Builder& to, const Tensor& op) {
  require(op.type == kF32Type, "it is not of F32");
  const float* value = to.constant(std::vector{op.parameter(0)}).data();
  to.add({.op = QJ_OP_COPY, .y = to[&op], .x = {value, 1, {1}, QJ_ELEMENT_F32, {}}});
}

void concatenate(Builder& to, const Tensor& op) {
  const int axis = op.parameters[0];
  const std::int64_t first = op.sources[0]->counts[axis];
  to.add({.op = QJ_OP_COPY, .y = part_of(to[&op], axis, 0, first), .x = to[op.sources[0]]});
  to.add({.op = QJ_OP_COPY,
          .y = part_of(to[&op], axis, first, op.counts[axis] - first),
          .x = to[op.sources[1]]});
}

void get_rows(Builder& to, const Tensor& op) {
  if (!is_foreign(op.sources[0])) return binary<QJ_OP_GATHER>(to, op);
  const AnyWeights table = foreign_weights(to.plugin.host, *op.sources[0]);
  to.add({.op = QJ_OP_GATHER, .y = to[&op], .z = to[op.sources[1]], .weights = table.handle()});
}

// A quantized cache gets the very bytes that ggml would write.
void set_rows(Builder& to, const Tensor& op) {
  qj_step step = {.op = QJ_OP_SCATTER, .x = to[op.sources[0]], .z = to[op.sources[1]]};
  const TypeTraits& traits = to.plugin.host.traits_of(op.type);
  if (op.type == kF32Type || op.type == kF16Type || op.type == kBf16Type) {
    step.y = to[&op];
  } else {
    step.y = {to.address(op), 4, {}, QJ_ELEMENT_BYTE, {1, op.steps[1], op.steps[2], op.steps[3]}};
    std::ranges::copy(op.counts, step.y.counts);
    step.y.counts[0] = op.counts[0] / traits.block_weights * traits.block_bytes;
    step.encode = to.plugin.host.encoder_of(op.type);
  }
  to.add(step);
}

void add_by_id(Builder& to, const Tensor& op) {
  const qj_tensor picked = to.add({.op = QJ_OP_GATHER,
                                   .y = to.temporary(op.counts),
                                   .x = to[op.sources[1]],
                                   .z = to[op.sources[2]]});
  to.add({.op = QJ_OP_ADD, .y = to[&op], .x = to[op.sources[0]], .z = picked});
}

void sort_falling(Builder& to, const Tensor& op) {
  constexpr int kFalling = 1;
  require(op.parameters[0] == kFalling, "it sorts upwards");
  const std::int64_t used = used_places(to.flow, to.flow.nodes[to.flow.maker_of(op)]);
  to.add({.op = QJ_OP_TOP_K, .y = part_of(to[&op], 0, 0, used), .x = to[op.sources[0]]});
}

void gate(Builder& to, const Tensor& op) {
  const Glu glu = *Glu::of(to.plugin.host.op_name(op), op);
  const auto half = [&](bool is_second) {
    if (op.sources[1] != nullptr) return to[op.sources[is_second ? 1 : 0]];
    return part_of(to[op.sources[0]], 0, is_second != glu.is_swapped ? op.counts[0] : 0,
                   op.counts[0]);
  };
  const auto apply = [&](qj_op function, const qj_tensor& x, float a, float b = 0) {
    return to.add({.op = function, .y = to.temporary(op.counts), .x = x, .a = a, .b = b});
  };
  qj_tensor gates = half(false);
  qj_tensor values = half(true);
  if (glu.limit != 0) {
    gates = apply(QJ_OP_CLAMP, gates, -INFINITY, glu.limit);
    values = apply(QJ_OP_CLAMP, values, -glu.limit, glu.limit);
  }
  if (glu.shift != 0) values = apply(QJ_OP_AFFINE, values, 1, glu.shift);
  const auto function =
      static_cast<qj_op>(QJ_OP_SILU + static_cast<int>(glu.gating) - QJ_GATING_SILU);
  to.add({.op = QJ_OP_MULTIPLY, .y = to[&op], .x = apply(function, gates, glu.slope), .z = values});
}

void product(Builder& to, const Tensor& op) { add_product(to, {.product = &op, .result = &op}); }
void recurrence(Builder& to, const Tensor& op) { add_recurrence(to, RecurrenceParts::alone(op)); }

struct Rule {
  Add add;
  // A node with more than so many is of a newer kind.
  int sources;
  int parameters;
  bool is_heavy = false;
};

// Products and attention look at their own form, so that they can say why they leave it.
constexpr int kAnySources = 10;
constexpr int kAnyParameters = 16;

const Rule* rule_for(std::string_view op) {
  static const auto& rules = *new std::unordered_map<std::string_view, Rule>{
      {"MUL_MAT", {product, kAnySources, kAnyParameters, true}},
      {"MUL_MAT_ID", {product, kAnySources, kAnyParameters, true}},
      {"FLASH_ATTN_EXT", {add_attention, kAnySources, kAnyParameters, true}},
      {"GATED_DELTA_NET", {recurrence, 6, 1, true}},
      {"SSM_SCAN", {recurrence, 7, 1, true}},
      {"SSM_CONV", {recurrence, 2, 0, true}},
      {"ADD", {binary<QJ_OP_ADD>, 2, 0}},
      {"SUB", {binary<QJ_OP_SUBTRACT>, 2, 0}},
      {"MUL", {binary<QJ_OP_MULTIPLY>, 2, 0}},
      {"DIV", {binary<QJ_OP_DIVIDE>, 2, 0}},
      {"ADD_ID", {add_by_id, 3, 0}},
      {"SCALE", {with_parameters<QJ_OP_AFFINE>, 1, 2}},
      {"CLAMP", {with_parameters<QJ_OP_CLAMP>, 1, 2}},
      {"SQR", {square, 1, 0}},
      {"SQRT", {unary<QJ_OP_ROOT>, 1, 0}},
      {"RELU", {relu, 1, 1}},
      {"SILU", {unary<QJ_OP_SILU>, 1, 1}},
      {"GELU", {unary<QJ_OP_GELU_TANH>, 1, 1}},
      {"GELU_ERF", {unary<QJ_OP_GELU>, 1, 1}},
      {"SIGMOID", {unary<QJ_OP_SIGMOID>, 1, 1}},
      {"TANH", {unary<QJ_OP_TANH>, 1, 1}},
      {"EXP", {unary<QJ_OP_EXP>, 1, 1}},
      {"SOFTPLUS", {unary<QJ_OP_SOFTPLUS>, 1, 1}},
      {"SWIGLU", {gate, 2, 2}},
      {"GEGLU", {gate, 2, 2}},
      {"GEGLU_ERF", {gate, 2, 2}},
      {"SWIGLU_OAI", {gate, 2, 4}},
      {"SWIGLU_CLAMP", {gate, 2, 4}},
      {"RMS_NORM", {with_parameters<QJ_OP_RMS_NORM>, 1, 1}},
      {"NORM", {with_parameters<QJ_OP_LAYER_NORM>, 1, 1}},
      {"L2_NORM", {with_parameters<QJ_OP_L2_NORM>, 1, 1}},
      {"SOFT_MAX", {softmax, 1, 1}},
      {"SUM_ROWS", {unary<QJ_OP_SUM>, 1, 0}},
      {"ARGSORT", {sort_falling, 1, 1}},
      {"ROPE", {add_rope, 3, 16}},
      {"DUP", {copy, 1, 0}},
      {"CONT", {copy, 1, 0}},
      {"CPY", {copy, 2, 0}},
      {"REPEAT", {unary<QJ_OP_COPY>, 1, 0}},
      {"FILL", {fill_floats, 1, 1}},
      {"CONCAT", {concatenate, 2, 1}},
      {"GET_ROWS", {get_rows, 2, 0}},
      {"SET_ROWS", {set_rows, 3, 0}}};
  const auto found = rules.find(op);
  return found != rules.end() ? &found->second : nullptr;
}

bool is_plain(const Host& host, const Tensor* tensor) {
  if (tensor == nullptr) return true;
  Words buffer = tensor->stored().buffer;
  return !is_foreign(tensor) && (buffer == nullptr || host.is_ordinary(buffer));
}

}  // namespace

bool is_heavy(const Node& node) {
  const Rule* rule = rule_for(node.op);
  return rule != nullptr && rule->is_heavy;
}

bool seems_servable(Plugin& plugin, const Node& node) {
  const Host& host = plugin.host;
  const Tensor& op = *node.tensor;
  const Rule* rule = rule_for(node.op);
  if (rule == nullptr || !op.has_at_most(rule->sources, rule->parameters)) return false;
  const auto plain = [&](const Tensor* tensor) { return is_plain(host, tensor); };
  const Tensor* first = op.sources[0];
  if (!plain(&op) || !std::all_of(op.sources.begin() + 1, op.sources.end(), plain)) return false;
  if (is_foreign(first)) return true;
  // ggml has a quick way for some F32 matrices, and a hint that it is one.
  if (rule->add == product && first->type == kF32Type && !host.has_known_form(op)) return false;
  if (rule->add == product)
    return (host.is_product(op) && is_prepacked(first) && first->viewed == nullptr) ||
           serves_in_place(plugin, op);
  if (!plain(first)) return false;
  if (rule->add == add_attention)
    return plugin.settings.serves_attention && op.op == host.flash_attention &&
           op.sources[1]->rows() != 0;
  // ggml looks up the rows of a quantized table quickly enough.
  if (rule->add == get_rows && host.traits_of(first->type).is_quantized) return false;
  return plugin.settings.fuses || rule->is_heavy;
}

void add_node(Builder& builder, const Node& node) { rule_for(node.op)->add(builder, *node.tensor); }

std::int64_t used_places(const Flow& flow, const Node& node) {
  const Tensor& sorted = *node.tensor;
  if (node.escapes) return sorted.counts[0];
  std::int64_t used = 1;
  for (const int user : node.users) {
    for (const Tensor* source : flow.nodes[user].tensor->sources) {
      if (source == nullptr || &source->stored() != &sorted) continue;
      const bool starts_rows = source->data == sorted.data && source->steps == sorted.steps;
      used = std::max(used, starts_rows ? source->counts[0] : sorted.counts[0]);
    }
  }
  return used;
}

}  // namespace quantjit::llama
