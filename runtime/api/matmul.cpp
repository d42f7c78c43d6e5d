#include "formats/arithmetic.hpp"
#include "runtime/api/dispatch_types.hpp"
#include "runtime/context.hpp"

using namespace qj;

struct qj_context : Context {
  using Context::Context;
};

namespace {

constexpr std::uint64_t kMaxThreads = 1024;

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

qj_status qj_context_create(const qj_context_options* options, qj_context** context) {
  return create(context, [&] {
    const auto read = options != nullptr ? read_struct(options, "options") : qj_context_options{};
    const int isa = enum_value(read.isa);
    if (isa != QJ_ISA_BEST && !is_isa(isa)) fail(Fault::argument, "{} is no qj_isa", isa);
    if (read.threads > kMaxThreads) {
      fail(Fault::argument, "{} threads are too many; use at most {}", read.threads, kMaxThreads);
    }
    KernelTable::Log log;
    if (read.log != nullptr) {
      log = [read](const std::string& line) { read.log(read.log_data, line.c_str()); };
    }
    return qj_context(is_isa(isa) ? std::optional(static_cast<Isa>(isa)) : std::nullopt,
                      read.threads, log,
                      read.profile != nullptr ? &read.profile->profile : nullptr);
  });
}

void qj_context_destroy(qj_context* context) { delete context; }

qj_status qj_context_get_info(const qj_context* context, qj_context_info* info) {
  return guarded([&] {
    const KernelTable& table = required(context, "context").table;
    const Selection* fallback = table.fallback();
    const std::string& problems = table.profile_problems();
    write_struct(info, {.cpu = host_cpu().name.c_str(),
                        .isa = static_cast<qj_isa>(table.isa().isa),
                        .isa_reason = table.isa().reason.c_str(),
                        .threads = context->pool.threads(),
                        .l1_bytes = host_cpu().l1_bytes,
                        .l2_bytes = host_cpu().l2_bytes,
                        .kernels = table.kernel_count(),
                        .fallback = fallback != nullptr ? fallback->reason.c_str() : nullptr,
                        .tuned_values = table.profile().count_values(table.isa().isa),
                        .profile_problems = problems.empty() ? nullptr : problems.c_str()});
  });
}

const char* qj_isa_name(qj_isa isa) {
  return is_isa(enum_value(isa)) ? isa_name(static_cast<Isa>(isa)) : nullptr;
}

int qj_isa_available(qj_isa isa) {
  bool available = false;
  guarded([&] { available = is_isa(enum_value(isa)) && host_cpu().runs(static_cast<Isa>(isa)); });
  return available ? 1 : 0;
}

qj_status qj_matmul_wt(qj_context* context, const qj_matmul* call) {
  return guarded([&] {
    const Job job = make_job(context, call, kInput | kOutput);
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
