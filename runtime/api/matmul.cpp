#include "formats/arithmetic.hpp"
#include "runtime/api/dispatch_types.hpp"

using namespace qj;

namespace {

enum Needs { kShapeOnly = 0, kInput = 1, kOutput = 2 };

// The floats from the first of `m` rows to the end of the last.
std::span<const std::byte> checked_rows(const char* name, const float* data, std::uint64_t length,
                                        std::uint64_t stride, std::uint64_t m,
                                        std::uint64_t width) {
  if (stride < width) {
    fail(Fault::argument, "{}_stride is {}, but a row of {} has {} floats", name, stride, name,
         width);
  }
  const std::uint64_t needed = m == 0 || width == 0 ? 0 : checked_size(m - 1, stride, width);
  if (length < needed) {
    fail(Fault::argument, "{} holds {} floats, but {} rows of {} need {}", name, length, m, width,
         needed);
  }
  return std::as_bytes(required_span(data, needed, name));
}

// Rows that interleave in one array, as column ranges of it do, share no element.
bool rows_interleave(const Operands& operands, std::uint64_t in, std::uint64_t out) {
  if (operands.x_stride != operands.y_stride) return false;
  const auto stride = static_cast<std::int64_t>(operands.x_stride);
  const std::uint64_t y_column = ((operands.y - operands.x) % stride + stride) % stride;
  return y_column >= in && y_column + out <= operands.x_stride;
}

Job make_job(qj_context* context, const qj_matmul* given, int needs) {
  const qj_matmul call = read_struct(given, "call");
  const Weights& weights = required(call.weights, "weights").weights;
  const std::uint64_t in = weights.matrix().stored.in;
  const std::uint64_t out = weights.matrix().rows;
  const Activations mode = to_activations(enum_value(call.activations));
  const Operands operands = {call.m, call.x, call.x_stride != 0 ? call.x_stride : in, call.y,
                             call.y_stride != 0 ? call.y_stride : out};
  std::span<const std::byte> x;
  std::span<const std::byte> y;
  if ((needs & kInput) != 0)
    x = checked_rows("x", call.x, call.x_length, operands.x_stride, call.m, in);
  if ((needs & kOutput) != 0)
    y = checked_rows("y", call.y, call.y_length, operands.y_stride, call.m, out);
  if (overlap(x, y) && !rows_interleave(operands, in, out)) {
    fail(Fault::argument, "x and y overlap; give y a buffer of its own");
  }
  return {required(context, "context").table, weights, mode, operands};
}

}  // namespace

qj_status qj_matmul_wt(qj_context* context, const qj_matmul* call) {
  return guarded([&] {
    const Job job = make_job(context, call, kInput | kOutput);
    context->multiply(job);
  });
}

qj_status qj_matvec(qj_context* context, const qj_format* format, qj_order order, const void* data,
                    uint64_t size, uint64_t out, uint64_t in, qj_activations activations,
                    const float* x, float* y) {
  return guarded([&] {
    const FormatPtr& shared = required(format, "format").format;
    const qj_weights weights({shared, Geometry(*shared, to_order(enum_value(order)), out, in), 1,
                              required_span(static_cast<const std::uint8_t*>(data), size, "data"),
                              nullptr});
    const qj_matmul call = {
        .struct_size = sizeof call,
        .weights = &weights,
        .activations = static_cast<qj_activations>(to_activations(enum_value(activations))),
        .m = 1,
        .x = x,
        .x_length = in,
        .y = y,
        .y_length = out};
    const Job job = make_job(context, &call, kInput | kOutput);
    context->multiply(job);
  });
}

qj_status qj_matmul_workspace_size(qj_context* context, const qj_matmul* call, uint64_t* size) {
  return guarded([&] {
    required(size, "size") = Context::workspace_size(make_job(context, call, kShapeOnly));
  });
}

qj_status qj_matmul_prepare(qj_context* context, const qj_matmul* call, void* workspace,
                            uint64_t size, uint64_t ith, uint64_t nth) {
  return guarded([&] {
    Context::prepare(make_job(context, call, kInput),
                     required_span(static_cast<std::uint8_t*>(workspace), size, "workspace"), ith,
                     nth);
  });
}

qj_status qj_matmul_compute(qj_context* context, const qj_matmul* call, const void* workspace,
                            uint64_t size, uint64_t ith, uint64_t nth) {
  return guarded([&] {
    const Job job = make_job(context, call, kOutput);
    context->compute(job,
                     required_span(static_cast<const std::uint8_t*>(workspace), size, "workspace"),
                     ith, nth);
  });
}

qj_status qj_matmul_get_kernel(qj_context* context, const qj_matmul* call, qj_kernel_info* info) {
  return guarded([&] {
    const Job job = make_job(context, call, kShapeOnly);
    const Selection& selection = job.selection();
    write_struct(info, {.isa = selection.kernel ? static_cast<qj_isa>(context->table.isa().isa)
                                                : QJ_ISA_SCALAR,
                        .activations = static_cast<qj_activations>(job.effective_mode()),
                        .name = selection.name.c_str(),
                        .reason = selection.reason.c_str()});
  });
}
