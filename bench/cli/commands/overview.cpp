// The default command: what this machine can do, on one screen and in under a minute.
#include <algorithm>
#include <chrono>

#include "cli/commands/commands.hpp"
#include "io/progress.hpp"
#include "io/table.hpp"
#include "io/terminal.hpp"
#include "overview/speeds.hpp"
#include "runtime/system/process.hpp"
#include "speed/timing/compare.hpp"
#include "speed/timing/measure.hpp"

namespace jitbench {
namespace {

constexpr std::chrono::seconds kTimeLimit(45);
constexpr int kTimingRounds = 3;

// How much work one timed product may be.
struct Scale {
  std::uint64_t built_in_size;  // N and K
  std::uint64_t most_weights;
  std::uint64_t batch;
};
constexpr Scale kKernelScale{4096, 32 << 20, 256};
constexpr Scale kInterpreterScale{1024, 1 << 20, 16};

void print_machine(const qj_context_info& info, const OverviewOptions& options) {
  print_line(fmt::format("quantjit {}", qj_version()));
  const std::string verdict =
      info.isa != QJ_ISA_SCALAR
          ? fmt::format("supported, with {} kernels", qj_isa_name(info.isa))
          : fmt::format("only the slow interpreter runs ({})", info.isa_reason);
  print_line(fmt::format("CPU: {}, on {} thread{}: {}", info.cpu, info.threads,
                         info.threads == 1 ? "" : "s", verdict));
  if (!options.details) return;
  print_line(fmt::format("Caches: L1 {} KiB, L2 {} KiB", info.l1_bytes >> 10, info.l2_bytes >> 10));
  print_line(fmt::format("ISA: {} ({})", qj_isa_name(info.isa), info.isa_reason));
  print_line(fmt::format("Threads: {} ({})", info.threads, info.threads_reason));
}

std::vector<FormatSpeed> time_formats(const OverviewWorkload& workload, const Scale& scale,
                                      const OverviewOptions& options, Clock::time_point deadline,
                                      Measurements& measurements) {
  const Harness harness{.rounds = kTimingRounds};
  std::vector<FormatSpeed> speeds;
  Progress progress("timing formats", workload.formats.size());
  for (const FormatShare& share : workload.formats) {
    if (Clock::now() > deadline && !speeds.empty()) {
      note("out of time; `jitbench bench` can time the remaining formats");
      break;
    }
    const AnyWeights& matrix = share.sample;
    const AnyWeights rows = matrix.rows(
        0, std::clamp<std::uint64_t>(scale.most_weights / matrix.in(), 1, matrix.out()));
    const Serving& serving = share.serving;
    const auto measure = [&](bool is_served, std::uint64_t m) -> std::optional<Result> {
      if (!is_served) return {};
      if (options.details && serving.mode != Activations::f32)
        harness.measure(rows, {m, serving.order, Activations::f32, options.context}, measurements);
      harness.measure(rows, {m, serving.order, serving.mode, options.context}, measurements);
      return measurements.results.back();
    };
    speeds.push_back(
        {&share, measure(serving.generates, 1), measure(serving.reads_prompts, scale.batch)});
    progress.advance();
  }
  return speeds;
}

std::string next_step(const std::filesystem::path& model) {
  if (model.empty()) return "jitbench MODEL.gguf, for the tokens a second to expect";
  if (is_checkpoint(model)) {
    const std::filesystem::path folder = absolute(model).parent_path();
    return fmt::format("in Python, quantjit.torch.from_pretrained(\"{}\")",
                       (model.extension() == ".json" ? folder : model).generic_string());
  }
  return "quantjit-run llama-server -m " + qj::for_shell(model.string());
}

void print_details(const std::vector<Result>& results) {
  std::vector<Row> rows;
  for (const Result& result : results) {
    const Row row{result.format, std::to_string(result.m), result.method.activations,
                  result.method.kernel};
    if (std::ranges::find(rows, row) == rows.end()) rows.push_back(row);
  }
  print_line();
  print_table({{"format"}, {"M", true}, {"act"}, {"kernel"}}, rows);
  print_line();
  print_result_table(results);
}

}  // namespace

void run(const OverviewOptions& options) {
  const Clock::time_point deadline = Clock::now() + kTimeLimit;
  const Context context(options.context);
  const qj_context_info info = context.info();
  print_machine(info, options);
  const Scale& scale = info.isa == QJ_ISA_SCALAR ? kInterpreterScale : kKernelScale;
  const bool has_model = !options.model.path.empty();
  const OverviewWorkload workload = has_model ? check_model(context, options.model)
                                              : check_built_in(context, scale.built_in_size);
  if (has_model) print_line("Model: " + workload.model_line);
  if (options.details) print_line(fmt::format("Kernels: {} emitted", context.info().kernels));
  print_line("Checks against the interpreter: " + workload.verdict.summary());
  workload.verdict.require_success();

  Measurements measurements;
  const std::vector<FormatSpeed> speeds =
      time_formats(workload, scale, options, deadline, measurements);
  print_speeds(speeds, measure_limits(static_cast<Isa>(info.isa), info.threads), workload,
               is_checkpoint(options.model.path) ? "torch" : "ggml");
  print_line("Next: " + next_step(options.model.path));
  if (options.details) print_details(measurements.results);
}

}  // namespace jitbench
