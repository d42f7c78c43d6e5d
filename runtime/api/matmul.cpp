#include <fmt/ranges.h>

#include <cmath>

#include "formats/arithmetic.hpp"
#include "runtime/api/arrays.hpp"
#include "runtime/api/dispatch_types.hpp"
#include "runtime/api/tensors.hpp"
#include "runtime/ops/graph/product_steps.hpp"

using namespace qj;

namespace {

enum Needs {
  kShapeOnly = 0,
  kInput = 1,
  kOutput = 2,
  kInTurn = 4
};  // in turn, x is read before y is written

// A qj_matmul, of whose buffers it checks those that one step needs.
class CheckedProduct {
 public:
  CheckedProduct(const qj_matmul* given, int needs) {
    const qj_matmul from = read_struct(given, "call");
    read_weights(from);
    const Matrix& matrix = call.weights->first_matrix();
    const std::uint64_t slots = checked_size(from.m, std::max<std::uint64_t>(from.chosen, 1));
    checked_size(slots, matrix.rows);
    call.mode = to_activations(enum_value(from.activations));
    call.m = static_cast<std::int64_t>(from.m);
    call.chosen = static_cast<std::int64_t>(from.chosen);
    read_summing(from, slots);
    if ((needs & kInput) != 0) {
      call.x = checked_rows("x", enum_value(from.x_type), from.x, from.x16, from.x_length,
                            from.x_stride, from.m, matrix.stored.in, x_);
      if (from.chosen != 0) {
        call.experts = checked_array("experts", from.experts, from.experts_length, slots);
        experts_ = std::span(call.experts, slots);
      }
    }
    if ((needs & kOutput) != 0) {
      call.y =
          checked_rows("y", enum_value(from.y_type), from.y, from.y16, from.y_length, from.y_stride,
                       slots / std::max<std::uint64_t>(from.summed, 1), matrix.rows, y_);
      call.accumulate = from.accumulate != 0;
      call.bias = read_bias("bias", from.bias, from.bias_length);
      call.gate_bias = read_bias("gate_bias", from.gate_bias, from.gate_bias_length);
      if (from.summed != 0) {
        call.factors = checked_array("factors", from.factors, from.factors_length, slots);
        require_apart("factors", std::span(call.factors, slots), "y", y_);
      }
      if ((needs & kInTurn) == 0) {
        require_apart("x", x_, "y", y_);
        require_apart("experts", experts_, "y", y_);
      }
      require_weights_apart("y", y_);
    }
  }

  void check_workspace(std::span<const std::uint8_t> workspace, const Product& product) const {
    const Region used =
        workspace.first(std::min(workspace.size(), Context::workspace_size(product)));
    require_apart("x", x_, "the workspace", used);
    require_apart("experts", experts_, "the workspace", used);
    require_apart("y", y_, "the workspace", used);
    require_weights_apart("the workspace", used);
  }

  ProductCall call;

 private:
  void read_weights(const qj_matmul& from) {
    const Weights& weights = required(from.weights, "weights").weights;
    call.weights = &weights;
    if (from.chosen == 0 && from.experts != nullptr)
      fail(Fault::argument, "`experts` is given, but `chosen` is 0; say how many a row has");
    if (from.chosen == 0) weights.matrix();
    read_gating(from);
    if (from.gate == nullptr) return;
    call.gate = &from.gate->weights;
    const auto shape_of = [](const Weights& of) {
      return std::array{of.experts(), of.first_matrix().rows, of.first_matrix().stored.in};
    };
    if (shape_of(*call.gate) != shape_of(weights)) {
      fail(Fault::argument, "the gate has [experts, out, in] = [{}], but the weights have [{}]",
           fmt::join(shape_of(*call.gate), ", "), fmt::join(shape_of(weights), ", "));
    }
  }

  void read_gating(const qj_matmul& from) {
    const int gating = enum_value(from.gating);
    if (from.gate == nullptr && (from.gate_bias != nullptr || from.limit != 0 || from.shift != 0))
      fail(Fault::argument,
           "`gate_bias`, `limit` and `shift` need the weights of a gate; set `gate`");
    if (from.slope != 0 && gating != QJ_GATING_SILU)
      fail(Fault::argument, "only SiLU has a `slope`; leave that 0");
    if (from.gate == nullptr && gating == QJ_GATING_NONE) return;
    if (gating <= QJ_GATING_NONE || gating > QJ_GATING_GELU_TANH) {
      fail(Fault::argument,
           "it needs a `gating`, and {} is none; use QJ_GATING_SILU, QJ_GATING_GELU or "
           "QJ_GATING_GELU_TANH",
           gating);
    }
    if (!(from.limit >= 0)) fail(Fault::argument, "`limit` is {}; give a positive one", from.limit);
    if (from.limit != 0) {
      call.gate_functions.add({Function::clamp, -INFINITY, from.limit});
      call.functions.add({Function::clamp, -from.limit, from.limit});
    }
    if (from.shift != 0) call.functions.add({Function::affine, 1, from.shift});
    (from.gate != nullptr ? call.gate_functions : call.functions)
        .add({static_cast<Function::Kind>(Function::silu + gating - QJ_GATING_SILU),
              from.slope != 0 ? from.slope : 1});
  }

  void read_summing(const qj_matmul& from, std::uint64_t slots) {
    if (from.summed == 0 && from.factors == nullptr) return;
    if (from.summed == 0 || from.chosen == 0 || slots % from.summed != 0 ||
        enum_value(from.y_type) != QJ_FLOAT_F32) {
      fail(Fault::argument,
           "a sum with `factors` needs experts, y in F32, and a divisor of their {} rows as "
           "`summed`, which is {}",
           slots, from.summed);
    }
    call.summed = static_cast<std::int64_t>(from.summed);
  }

  const float* read_bias(const char* name, const float* bias, std::uint64_t length) const {
    if (bias == nullptr && length == 0) return nullptr;
    const std::uint64_t needed = call.weights->experts() * call.weights->first_matrix().rows;
    const std::span values(checked_array(name, bias, length, needed), needed);
    require_apart(name, values, "y", y_);
    return bias;
  }

  void require_weights_apart(const char* name, const Region& written) const {
    if (call.weights->overlaps(written)) reject_overlap("the weights", name);
    if (call.gate != nullptr && call.gate->overlaps(written)) reject_overlap("the gate", name);
  }

  Region x_;
  Region y_;
  Region experts_;
};

Product plan(qj_context* context, const CheckedProduct& checked) {
  return {required(context, "context").table, checked.call, context->nodes()};
}

}  // namespace

const char* qj_activations_name(qj_activations activations) {
  const int mode = enum_value(activations);
  return is_activations(mode) ? kActivationNames[mode] : nullptr;
}

qj_status qj_matmul_wt(qj_context* context, const qj_matmul* call) {
  return guarded([&] {
    const CheckedProduct checked(call, kInput | kOutput);
    required(context, "context").multiply(checked.call);
  });
}

qj_status qj_matvec(qj_context* context, const qj_format* format, qj_order order, const void* data,
                    uint64_t size, uint64_t out, uint64_t in, qj_activations activations,
                    const float* x, float* y) {
  return qj_matmul_flat(context, format, order, data, size, out, in, activations, 1, x, in, y, out);
}

qj_status qj_matmul_flat(qj_context* context, const qj_format* format, qj_order order,
                         const void* data, uint64_t size, uint64_t out, uint64_t in,
                         qj_activations activations, uint64_t m, const float* x, uint64_t x_length,
                         float* y, uint64_t y_length) {
  return guarded([&] {
    const FormatPtr& shared = required(format, "format").format;
    const qj_weights weights({shared, Geometry(*shared, to_order(enum_value(order)), out, in), 1,
                              required_span(static_cast<const std::uint8_t*>(data), size, "data"),
                              nullptr});
    const qj_matmul call = {
        .struct_size = sizeof call,
        .weights = &weights,
        .activations = static_cast<qj_activations>(to_activations(enum_value(activations))),
        .m = m,
        .x = x,
        .x_length = x_length,
        .y = y,
        .y_length = y_length};
    const CheckedProduct checked(&call, kInput | kOutput);
    required(context, "context").multiply(checked.call);
  });
}

qj_status qj_matmul_workspace_size(qj_context* context, const qj_matmul* call, uint64_t* size) {
  return guarded([&] {
    required(size, "size") = Context::workspace_size(plan(context, {call, kShapeOnly}));
  });
}

qj_status qj_matmul_share_count(qj_context* context, const qj_matmul* call, uint64_t threads,
                                uint64_t* nth) {
  return guarded([&] {
    required(nth, "nth") =
        plan(context, {call, kShapeOnly}).compute_shares(checked_threads(threads));
  });
}

qj_status qj_matmul_prepare(qj_context* context, const qj_matmul* call, void* workspace,
                            uint64_t size, uint64_t ith, uint64_t nth) {
  return guarded([&] {
    const CheckedProduct checked(call, kInput);
    const Product product = plan(context, checked);
    const std::span bytes = required_span(static_cast<std::uint8_t*>(workspace), size, "workspace");
    checked.check_workspace(bytes, product);
    Context::prepare(product, bytes, {ith, nth});
  });
}

qj_status qj_matmul_compute(qj_context* context, const qj_matmul* call, const void* workspace,
                            uint64_t size, uint64_t ith, uint64_t nth) {
  return guarded([&] {
    const CheckedProduct checked(call, kOutput);
    const Product product = plan(context, checked);
    const std::span bytes =
        required_span(static_cast<const std::uint8_t*>(workspace), size, "workspace");
    checked.check_workspace(bytes, product);
    context->compute(product, bytes, {ith, nth});
  });
}

qj_status qj_graph_add_matmul(qj_graph* graph, const qj_matmul* call) {
  return guarded([&] {
    add_product(required(graph, "graph"), CheckedProduct(call, kInput | kOutput | kInTurn).call);
  });
}

qj_status qj_matmul_get_kernel(qj_context* context, const qj_matmul* call, qj_kernel_info* info) {
  return guarded([&] {
    const CheckedProduct checked(call, kShapeOnly);
    const KernelSet kernels = plan(context, checked).kernels();
    const Selection& selection = kernels.selection();
    const Activations mode = kernels.served_mode(*checked.call.weights->format());
    write_struct(info, {.isa = static_cast<qj_isa>(selection.isa),
                        .activations = static_cast<qj_activations>(mode),
                        .name = selection.name.c_str(),
                        .reason = selection.reason.c_str(),
                        .amx = selection.kernel && selection.kernel->amx ? 1U : 0U});
  });
}
