#include <functional>

#include "runtime/api/dispatch_types.hpp"

using namespace qj;

namespace {

RunTeam team_of(const qj_context_options& options) {
  if (options.run_team != nullptr && options.run_team_with != nullptr)
    fail(Fault::argument, "`run_team` and `run_team_with` are both given; set only one");
  if (options.run_team_with != nullptr) return std::bind_front(options.run_team_with, options.team);
  if (options.run_team == nullptr) return nullptr;
  return [run = options.run_team](auto task, void* data, unsigned threads) {
    run(task, data, threads, 0);
  };
}

}  // namespace

qj_status qj_context_create(const qj_context_options* options, qj_context** context) {
  return create(context, [&] {
    const auto read = options != nullptr ? read_struct(options, "options") : qj_context_options{};
    const int isa = enum_value(read.isa);
    if (isa != QJ_ISA_BEST && !is_isa(isa)) fail(Fault::argument, "{} is no qj_isa", isa);
    if (read.threads != 0) checked_threads(read.threads);
    if (read.nodes > kMaxThreads)
      fail(Fault::argument, "{} nodes are too many; use at most {}", read.nodes, kMaxThreads);
    KernelTable::Log log;
    if (read.log != nullptr) {
      log = [read](const std::string& line) { read.log(read.log_data, line.c_str()); };
    }
    return qj_context({is_isa(isa) ? std::optional(static_cast<Isa>(isa)) : std::nullopt,
                       read.threads, read.nodes, log,
                       read.profile != nullptr ? &read.profile->profile : nullptr, team_of(read)});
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
                        .profile_problems = problems.empty() ? nullptr : problems.c_str(),
                        .threads_reason = context->pool.threads_reason(),
                        .nodes = context->nodes()});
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
