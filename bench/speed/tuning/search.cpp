#include "speed/tuning/search.hpp"

#include "io/terminal.hpp"
#include "speed/tuning/trial.hpp"

namespace jitbench {
namespace {

// Multiplications in a probe: enough for blocking to show, or few enough for threads not to pay.
constexpr std::uint64_t kLargeWork = std::uint64_t{1} << 30;
constexpr std::uint64_t kSmallWork[] = {1 << 18, 1 << 21};

}  // namespace

Search::Search(const Subject& subject, Activations mode, const std::vector<Order>& orders,
               const quantjit::ContextOptions& context, std::filesystem::path file)
    : subject_(subject),
      mode_(mode),
      options_(context),
      file_(std::move(file)),
      best_(Profile::load(file_)),
      incumbent_(context_with(best_)),
      defaults_(context_with(Profile())) {
  for (const KnobGroup& knobs : KnobGroup::all()) {
    if (knobs.has(QJ_KNOB_THREADING) && defaults_.info().threads == 1) continue;
    if (knobs.has(QJ_KNOB_EVERY_ORDER)) {
      steps_.push_back({knobs, orders});
      continue;
    }
    for (const Order order : orders) steps_.push_back({knobs, {order}});
  }
  // An old profile may have fallen behind the defaults, so the way back to them stays open.
  for (Step& step : steps_) step.knobs.offer(step.knobs.values_in(Profile(), target_of(step)));
}

SearchOutcome Search::run(Clock::time_point last_start, Clock::time_point deadline) {
  // Steps take turns, so that a short budget reaches every knob.
  while (!outcome_.finished) {
    bool tried = false;
    for (Step& step : steps_) {
      if (Clock::now() >= last_start) return outcome_;
      tried |= try_next(step, deadline);
    }
    outcome_.finished = !tried;
  }
  return outcome_;
}

void Search::make_probes(Step& step) {
  for (const Order order : step.orders) {
    Layers& layers = layers_.try_emplace(order, subject_, order).first->second;
    for (const std::uint64_t m : step.knobs.batches()) {
      step.probes.emplace_back(layers, mode_, m, kLargeWork);
      if (!step.knobs.has(QJ_KNOB_THREADING)) continue;
      for (const std::uint64_t work : kSmallWork) step.probes.emplace_back(layers, mode_, m, work);
    }
  }
}

bool Search::try_next(Step& step, Clock::time_point deadline) {
  const TuningTarget target = target_of(step);
  const KnobValues current = step.knobs.values_in(best_, target);
  const std::optional<KnobValues> wanted = step.knobs.take_candidate(current);
  if (!wanted) return false;
  const Profile profile = best_.with(target, *wanted);
  if (!same(step.knobs.values_in(profile, target), *wanted)) return true;  // too much scratch

  if (step.probes.empty()) make_probes(step);
  ++outcome_.tried;
  const std::string label = fmt::format(
      "{} {} {}: {}", subject_.format.name(), name_of(mode_),
      step.knobs.has(QJ_KNOB_EVERY_ORDER) ? "all" : name_of(target.order), describe(*wanted));
  const Context candidate = context_with(profile);
  const bool restores_defaults = same(step.knobs.values_in(Profile(), target), *wanted);
  const Trial trial{step.probes, [&] {
                      std::vector<Context> contexts = {context_with(profile), context_with(best_)};
                      if (incumbent_.info().tuned_values > 0 && !restores_defaults)
                        contexts.push_back(context_with(Profile()));
                      return contexts;
                    }};
  const std::string problem = trial.cross_check(candidate, defaults_);
  if (!problem.empty()) {
    note(fmt::format("{} is rejected: {}", label, problem));
  } else if (const std::optional<double> speedup =
                 trial.confirmed_speedup(candidate, incumbent_, deadline)) {
    record(file_, target, *wanted);
    note(fmt::format("{} is kept, at {:.2f}x the speed before", label, *speedup));
    best_ = profile;
    incumbent_ = candidate;
    ++outcome_.kept;
  }
  return true;
}

TuningTarget Search::target_of(const Step& step) const {
  return {subject_.format, step.orders.front(), options_.isa, mode_};
}

Context Search::context_with(const Profile& profile) const {
  quantjit::ContextOptions options = options_;
  options.profile = profile;
  return Context(options);
}

void record(const std::filesystem::path& file, const TuningTarget& target,
            const KnobValues& values) {
  const std::string notice = Profile::record(file, target, values);
  if (!notice.empty()) note(notice);
}

}  // namespace jitbench
