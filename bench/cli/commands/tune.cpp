#include <algorithm>
#include <numeric>

#include "cli/commands/commands.hpp"
#include "io/output_file.hpp"
#include "io/progress.hpp"
#include "io/random_operands.hpp"
#include "io/table.hpp"
#include "io/terminal.hpp"
#include "runtime/system/paths.hpp"
#include "speed/report/report.hpp"
#include "speed/timing/measure.hpp"
#include "speed/tuning/search.hpp"

namespace jitbench {
namespace {

constexpr int kComparisonRounds = 5;
constexpr std::uint64_t kComparedBatches[] = {1, 512};
constexpr std::uint64_t kWholeUnits = 256;

struct Task {
  Subject subject;
  Activations mode;  // the one that really runs
  std::vector<Order> orders;
};

Activations served_mode(const Subject& subject, Activations wanted, bool widens,
                        const Context& context) {
  const Format& format = subject.format;
  if (subject.is_cache()) {
    const bool rounds = wanted == Activations::i8 || wanted >= Activations::w8a8;
    return rounds && format.info().i8_group != 0 ? Activations::i8 : Activations::f32;
  }
  // The llama.cpp plug-in multiplies such weights in bf16 when it is asked for i8.
  if (wanted == Activations::i8 && format.name() == "bf16") wanted = Activations::bf16;
  const std::uint64_t in = std::lcm(format.info().in_multiple, kWholeUnits);
  const AnyWeights probe = random_weights(format, {widens ? 3 * in : 1, in});
  return static_cast<Activations>(context.kernel(probe, kComparedBatches[1], wanted).activations);
}

std::vector<Task> list_tasks(const TuneOptions& options, const Context& context) {
  std::vector<Task> tasks;
  for (const Subject& subject : list_subjects(options.model, options.formats, options.caches)) {
    const std::vector orders = subject.is_cache() ? std::vector{Order::row_major} : options.orders;
    for (const Activations wanted : options.modes) {
      // What auto takes depends on a matrix's shape.
      for (const bool widens : {false, true}) {
        const Activations mode = served_mode(subject, wanted, widens, context);
        const bool listed = std::ranges::any_of(tasks, [&](const Task& task) {
          return task.subject.format.name() == subject.format.name() && task.mode == mode &&
                 task.subject.is_cache() == subject.is_cache();
        });
        if (!listed) tasks.push_back({subject, mode, orders});
      }
    }
  }
  return tasks;
}

// With the ISA that would really run, and the user's present profile.
quantjit::ContextOptions resolve_context(const TuneOptions& options) {
  quantjit::ContextOptions wanted = options.context;
  wanted.profile = qj::path_exists(options.profile) ? Profile::load(options.profile) : Profile();
  const Context context(wanted);
  const qj_context_info info = context.info();
  if (info.isa == QJ_ISA_SCALAR) {
    fail("the interpreter has nothing to tune ({}); tuning needs avx2 or better", info.isa_reason);
  }
  note_profile_problems(info);
  return {.isa = static_cast<Isa>(info.isa), .threads = info.threads};
}

std::string changes_from_defaults(const Profile& profile, const TuningTarget& target,
                                  bool of_cache) {
  KnobValues changed;
  for (const qj_knob_info& knob : quantjit::knobs()) {
    if (((knob.flags & QJ_KNOB_ATTENTION) != 0) != of_cache) continue;
    const std::int64_t value = profile.get(target, knob.name);
    if (value != Profile().get(target, knob.name)) changed.push_back({knob.name, value});
  }
  return changed.empty() ? "the defaults" : describe(changed);
}

void search_all(const std::vector<Task>& tasks, const TuneOptions& options,
                const quantjit::ContextOptions& context) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(options.budget_seconds);
  Progress progress("tuning formats and modes", tasks.size());
  std::vector<Row> rows;
  auto tasks_left = std::ssize(tasks);
  for (const auto& [subject, mode, orders] : tasks) {
    SearchOutcome outcome;
    if (options.budget_seconds > 0) {
      const Clock::time_point now = Clock::now();
      outcome = Search(subject, mode, orders, context, options.profile)
                    .run(now + (deadline - now) / tasks_left--, deadline);
      if (!outcome.finished) note("some candidates stay untried; a larger --budget reaches more");
    }
    const Profile tuned = Profile::load(options.profile);
    for (const Order order : orders) {
      rows.push_back({subject.format.name(), name_of(mode),
                      subject.is_cache() ? "cache" : name_of(order), std::to_string(outcome.tried),
                      std::to_string(outcome.kept),
                      changes_from_defaults(tuned, {subject.format, order, context.isa, mode},
                                            subject.is_cache())});
    }
    progress.advance();
  }
  print_table({{"format"}, {"act"}, {"order"}, {"tried", true}, {"kept", true}, {"profile"}}, rows);
  if (!qj::path_exists(options.profile)) return;
  print_line(fmt::format("To use the profile, set QUANTJIT_PROFILE={}",
                         qj::resolved(options.profile).string()));
}

Measurements compare_all(const std::vector<Task>& tasks, const TuneOptions& options,
                         quantjit::ContextOptions context, const Harness& harness) {
  context.profile = Profile::load(options.profile);
  Measurements measurements;
  Progress progress("comparing formats and modes", tasks.size());
  for (const auto& [subject, mode, orders] : tasks) {
    const AnyWeights weights = random_weights(subject.format, subject.shapes.front());
    for (const Order order : orders) {
      for (const std::uint64_t m : kComparedBatches) {
        harness.measure(weights, {m, order, mode, context}, measurements);
      }
    }
    progress.advance();
  }
  return measurements;
}

}  // namespace

void run(const TuneOptions& options) {
  const quantjit::ContextOptions context = resolve_context(options);
  const std::vector<Task> tasks = list_tasks(options, Context(context));
  std::vector<Task> products = tasks;
  std::erase_if(products, [](const Task& task) { return task.subject.is_cache(); });
  const bool compares = !options.report.empty() || !options.peers.empty();
  if (compares && products.empty())
    fail("--peer and --report compare products; add a --format, or use `jitbench attention`");
  const Harness harness{.rounds = kComparisonRounds,
                        .peers = Peer::load_all(options.peers),
                        .against_defaults = true};
  std::vector<std::filesystem::path> inputs = input_files(options.model);
  inputs.insert(inputs.end(), options.formats.begin(), options.formats.end());
  inputs.insert(inputs.end(), options.caches.begin(), options.caches.end());
  if (options.budget_seconds > 0) {
    refuse_to_overwrite(options.profile, inputs);
    // Empty entries show at once that the file can be written, and are there to be edited.
    for (const auto& [subject, mode, orders] : tasks) {
      for (const Order order : orders)
        record(options.profile, {subject.format, order, context.isa, mode}, {});
    }
  } else if (!qj::path_exists(options.profile)) {
    note(fmt::format("there is no profile {}; a --budget above 0 makes it",
                     options.profile.string()));
  }
  inputs.push_back(options.profile);
  const Report report(options.report, inputs);

  search_all(tasks, options, context);
  if (!compares) return;
  const Measurements measurements = compare_all(products, options, context, harness);
  print_line();
  print_result_table(measurements.results);
  report.write(measurements.results, context.isa);
  require_agreement(measurements.disagreements);
}

}  // namespace jitbench
