#include "speed/tuning/search.hpp"

#include "io/terminal.hpp"

namespace jitbench {
namespace {

// Multiplications in a probe: enough for blocking to show, or few enough for threads not to pay.
constexpr std::uint64_t kLargeWork = std::uint64_t{1} << 30;
constexpr std::uint64_t kSmallWork[] = {1 << 18, 1 << 21};

bool may_use_tiles(Isa isa, Activations mode) {
  return isa == Isa::amx &&
         (mode == Activations::w8a8 || mode == Activations::bf16 || mode == Activations::automatic);
}

}  // namespace

Search::Search(const Subject& subject, Activations mode, const std::vector<Order>& orders,
               const quantjit::ContextOptions& context, std::filesystem::path file,
               Stopwatch stopwatch)
    : subject_(subject),
      mode_(mode),
      options_(context),
      file_(std::move(file)),
      stopwatch_(std::move(stopwatch)),
      best_(entrant_with(Profile::load(file_))),
      defaults_(entrant_with(Profile()).context),
      probes_(subject, mode) {
  for (const KnobGroup& knobs : KnobGroup::all()) {
    if (knobs.has(QJ_KNOB_ATTENTION) != subject.is_cache()) continue;
    if (knobs.has(QJ_KNOB_THREADING) && defaults_.info().threads == 1) continue;
    if (knobs.has(QJ_KNOB_AMX) && !may_use_tiles(options_.isa, mode)) continue;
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

std::vector<Probe*> Search::probes_for(const Step& step) {
  std::vector<Probe*> probes;
  for (const Order order : step.orders) {
    for (const std::uint64_t m : step.knobs.batches()) {
      probes.push_back(&probes_.get(order, m, kLargeWork));
      if (!step.knobs.has(QJ_KNOB_THREADING)) continue;
      for (const std::uint64_t work : kSmallWork) probes.push_back(&probes_.get(order, m, work));
    }
  }
  return probes;
}

bool Search::try_next(Step& step, Clock::time_point deadline) {
  const TuningTarget target = target_of(step);
  const KnobValues current = step.knobs.values_in(best_.profile, target);
  const std::optional<KnobValues> wanted = step.knobs.take_candidate(current);
  if (!wanted) return false;
  const Profile profile = best_.profile.with(target, *wanted);
  if (!same(step.knobs.values_in(profile, target), *wanted)) return true;  // too much scratch

  ++outcome_.tried;
  const std::string label = fmt::format(
      "{} {} {}: {}", subject_.format.name(), name_of(mode_),
      step.knobs.has(QJ_KNOB_EVERY_ORDER) ? "all" : name_of(target.order), describe(*wanted));
  const Entrant candidate = entrant_with(profile);
  const bool restores_defaults = same(step.knobs.values_in(Profile(), target), *wanted);
  const auto make_entrants = [&] {
    std::vector<Entrant> entrants = {entrant_with(profile), entrant_with(best_.profile)};
    if (best_.context.info().tuned_values > 0 && !restores_defaults)
      entrants.push_back(entrant_with(Profile()));
    return entrants;
  };
  const Trial trial{probes_for(step), stopwatch_, make_entrants};
  const std::string problem = trial.cross_check(candidate.context, defaults_);
  if (!problem.empty()) {
    note(fmt::format("{} is rejected: {}", label, problem));
  } else if (const std::optional<double> speedup =
                 trial.confirmed_speedup(candidate, best_, deadline)) {
    record(file_, target, *wanted);
    note(fmt::format("{} is kept, at {:.2f}x the speed before", label, *speedup));
    best_ = candidate;
    ++outcome_.kept;
  }
  return true;
}

TuningTarget Search::target_of(const Step& step) const {
  return {subject_.format, step.orders.front(), options_.isa, mode_};
}

Entrant Search::entrant_with(const Profile& profile) const {
  quantjit::ContextOptions options = options_;
  options.profile = profile;
  return {profile, Context(options)};
}

void record(const std::filesystem::path& file, const TuningTarget& target,
            const KnobValues& values) {
  const std::string notice = Profile::record(file, target, values);
  if (!notice.empty()) note(notice);
}

}  // namespace jitbench
