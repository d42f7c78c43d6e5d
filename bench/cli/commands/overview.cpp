// The default command: what this machine can do, in under a minute.
#include <algorithm>
#include <chrono>
#include <set>
#include <tuple>

#include "cli/commands/commands.hpp"
#include "io/progress.hpp"
#include "io/random_operands.hpp"
#include "io/table.hpp"
#include "io/terminal.hpp"
#include "speed/timing/measure.hpp"
#include "verify/cross_check.hpp"

namespace jitbench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kTimeLimit(45);
constexpr int kTimingRounds = 3;

// How much work one timed product may be.
struct Scale {
  std::uint64_t built_in_size;  // N and K
  std::uint64_t most_weights;
  std::uint64_t batch;
};
constexpr Scale kKernelScale{4096, 64 << 20, 128};
constexpr Scale kInterpreterScale{1024, 1 << 20, 16};

// The matrices to show and time, and what checking them gave.
struct Subjects {
  std::vector<AnyWeights> matrices;
  Verdict verdict;
};

void print_machine(const qj_context_info& info) {
  print_line(fmt::format("quantjit {}", qj_version()));
  print_line(fmt::format("CPU: {} (L1 {} KiB, L2 {} KiB)", info.cpu, info.l1_bytes >> 10,
                         info.l2_bytes >> 10));
  print_line(fmt::format("ISA: {} ({})", qj_isa_name(info.isa), info.isa_reason));
  print_line(fmt::format("Threads: {} ({})", info.threads, info.threads_reason));
}

Subjects check_built_in(const Context& context, const Scale& scale) {
  const std::vector<Format> formats =
      find_formats({"q4_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k"});
  const CrossCheck cross_check({context});
  const quantjit::Shape shape{.out = scale.built_in_size, .in = scale.built_in_size};
  print_line("Weights: built-in, random");
  Progress progress("checking formats", formats.size());
  Subjects subjects;
  for (const Format& format : formats) {
    subjects.verdict += cross_check.check(format);
    subjects.matrices.push_back(random_weights(format, shape));
    progress.advance();
  }
  return subjects;
}

// Multiplies the whole tensor once, where it lies.
Verdict run_in_place(const Context& context, const Tensor& tensor) {
  const AnyWeights& weights = tensor.weights;
  const std::vector<float> x = random_activations(1, weights.in());
  std::vector<float> y(weights.out());
  for (std::uint64_t expert = 0; expert < weights.experts(); ++expert) {
    context.matmulWT(x, weights.expert(expert), y);
  }
  return judge(tensor.name, fallback_problem(context, weights.expert(0), 1, Activations::f32));
}

// Runs every matrix, and keeps and cross-checks the first of each format and shape.
Subjects check_model(const Context& context, const ModelSource& source) {
  Model model = open_model(source);
  std::erase_if(model.tensors, [](const Tensor& tensor) { return tensor.shape.size() < 2; });
  if (model.tensors.empty()) fail("{} holds no usable matrix", source.path.string());

  const bool emits = context.info().isa != QJ_ISA_SCALAR;
  const CrossCheck cross_check({context});
  Progress progress("running tensors", model.tensors.size());
  Subjects subjects;
  Verdict runs;
  std::set<std::tuple<std::string, std::uint64_t, std::uint64_t>> seen;
  for (const Tensor& tensor : model.tensors) {
    const AnyWeights& weights = tensor.weights;
    if (emits) runs += run_in_place(context, tensor);
    if (seen.emplace(weights.format().name(), weights.out(), weights.in()).second) {
      subjects.verdict += cross_check.check(tensor);
      subjects.matrices.push_back(weights.expert(0));
    }
    progress.advance();
  }
  print_line(fmt::format("Model: {}; {} of {} matrices ran on emitted kernels; {} unusable tensors",
                         source.path.string(), runs.checks - runs.failures, model.tensors.size(),
                         model.unusable));
  subjects.verdict += runs;
  return subjects;
}

void print_kernels(const std::vector<Result>& results) {
  std::vector<Row> rows;
  for (const Result& result : results) {
    const Row row{result.format, std::to_string(result.m), result.method.activations,
                  result.method.kernel};
    if (std::find(rows.begin(), rows.end(), row) == rows.end()) rows.push_back(row);
  }
  print_table({{"format"}, {"M", true}, {"act"}, {"kernel"}}, rows);
}

std::vector<Result> time_matrices(const std::vector<AnyWeights>& matrices, const Scale& scale,
                                  const quantjit::ContextOptions& context,
                                  Clock::time_point deadline) {
  const Harness harness{.rounds = kTimingRounds};
  Measurements measurements;
  Progress progress("timing matrices", matrices.size());
  for (const AnyWeights& matrix : matrices) {
    if (Clock::now() > deadline && !measurements.results.empty()) {
      note("out of time; `jitbench bench` can time the remaining formats and shapes");
      break;
    }
    const std::uint64_t rows =
        std::clamp<std::uint64_t>(scale.most_weights / matrix.in(), 1, matrix.out());
    if (rows < matrix.out()) {
      note(fmt::format("timing only {} rows of {} {} x {}", rows, matrix.format().name(),
                       matrix.out(), matrix.in()));
    }
    for (const std::uint64_t m : {std::uint64_t{1}, scale.batch}) {
      for (const Activations mode : kAllModes) {
        harness.measure(matrix.rows(0, rows), {m, Order::panel, mode, context}, measurements);
      }
    }
    progress.advance();
  }
  return measurements.results;
}

}  // namespace

void run(const OverviewOptions& options) {
  const Clock::time_point deadline = Clock::now() + kTimeLimit;
  const Context context(options.context);
  print_machine(context.info());
  const Scale& scale = context.info().isa == QJ_ISA_SCALAR ? kInterpreterScale : kKernelScale;
  const Subjects subjects = options.model.path.empty() ? check_built_in(context, scale)
                                                       : check_model(context, options.model);
  print_line(fmt::format("Kernels: {} emitted", context.info().kernels));
  print_line("Cross-check against the interpreter: " + subjects.verdict.summary());
  subjects.verdict.require_success();

  const std::vector<Result> results =
      time_matrices(subjects.matrices, scale, options.context, deadline);
  print_line();
  print_kernels(results);
  print_line();
  print_result_table(results);
}

}  // namespace jitbench
