// The default command: what this machine can do, on one screen and in under a minute.
#include <algorithm>
#include <chrono>

#include "cli/commands/commands.hpp"
#include "io/progress.hpp"
#include "io/table.hpp"
#include "io/terminal.hpp"
#include "overview/workload.hpp"
#include "speed/timing/compare.hpp"
#include "speed/timing/limits.hpp"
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

// In i8 mode on panels, as the plug-in runs.
struct FormatSpeed {
  const FormatShare* share;
  Result one_row;
  Result batch;
};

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
    const auto measure = [&](std::uint64_t m) {
      if (options.details)
        harness.measure(rows, {m, Order::panel, Activations::f32, options.context}, measurements);
      harness.measure(rows, {m, Order::panel, Activations::i8, options.context}, measurements);
      return *std::find_if(measurements.results.rbegin(), measurements.results.rend(),
                           std::mem_fn(&Result::is_ours));
    };
    speeds.push_back({&share, measure(1), measure(scale.batch)});
    progress.advance();
  }
  return speeds;
}

std::string percent(double part, double whole) {
  return whole > 0 ? fmt::format("{:.0f}%", 100 * part / whole) : "";
}

void print_speeds(const std::vector<FormatSpeed>& speeds, Limits limits) {
  // On a busy machine, a product may get a quieter moment than the limit did.
  for (const FormatSpeed& speed : speeds) {
    limits.read_gb_per_second =
        std::max(limits.read_gb_per_second, speed.one_row.weight_gb_per_second());
  }
  print_line(fmt::format(
      "Limits: it reads {:.0f} GB/s{}", limits.read_gb_per_second,
      limits.integer_dot_gops > 0
          ? fmt::format(", and multiplies {:.0f} GOP/s of 8-bit numbers", limits.integer_dot_gops)
          : ""));
  print_line();
  std::vector<Row> rows;
  for (const auto& [share, one_row, batch] : speeds) {
    const bool is_exact = share->sample.format().info().i8_group == 0;
    rows.push_back(
        {one_row.format, fmt::format("{:.1f}", one_row.weight_gb_per_second()),
         percent(one_row.weight_gb_per_second(), limits.read_gb_per_second),
         fmt::format("{:.0f}", batch.gflops()),
         percent(batch.gflops(), is_exact ? limits.fma_gflops : limits.integer_dot_gops)});
  }
  print_table({{"format"},
               {"generating GB/s", true},
               {"of limit", true},
               {"prompt GOP/s", true},
               {"of limit", true}},
              rows);
  print_line();
}

void print_expectation(const std::vector<FormatSpeed>& speeds) {
  double generated = 0;
  double prompt = 0;
  for (const auto& [share, one_row, batch] : speeds) {
    generated += 2e-9 * share->weights_a_token / one_row.gflops();
    prompt += 2e-9 * (share->weights_a_token - share->output_weights) / batch.gflops();
  }
  if (prompt == 0) return;
  print_line(
      fmt::format("Expect: up to {:.1f} tokens/s generating and {:.0f} reading a prompt; long "
                  "contexts are slower",
                  1 / generated, 1 / prompt));
}

std::string for_shell(const std::string& text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  const bool is_plain = std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("./_-+").find(static_cast<char>(c)) != std::string_view::npos;
  });
  return is_plain ? text : quoted + "'";
}

std::string next_step(const std::filesystem::path& model) {
  if (model.empty()) return "jitbench MODEL.gguf, for the tokens a second to expect";
  if (is_checkpoint(model))
    return fmt::format("in Python, quantjit.torch.from_pretrained(\"{}\")", model.string());
  return "quantjit-run llama-server -m " + for_shell(model);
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
  print_speeds(speeds, measure_limits(static_cast<Isa>(info.isa), info.threads));
  if (speeds.size() == workload.formats.size()) print_expectation(speeds);
  print_line("Next: " + next_step(options.model.path));
  if (options.details) print_details(measurements.results);
}

}  // namespace jitbench
