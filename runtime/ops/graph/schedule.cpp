#include "runtime/ops/graph/schedule.hpp"

#include <algorithm>
#include <numeric>

namespace qj {
namespace {

// How many stages before the latest a step may go. More would keep temporaries for long.
constexpr int kReach = 6;
// One thread does so much in about the time of a meeting of many.
constexpr std::int64_t kMostSerialWork = 64 << 10;

// Calls visit(a, b) for the operands of two steps that fix their order. Returns whether all of
// those calls returned true.
template <class Visit>
bool all_conflicts(const Step& first, const Step& second, Visit visit) {
  const auto end_of = [](const Step& step, const Operand& operand) {
    return operand.start + operand.step * std::max<std::int64_t>(step.slices - 1, 0) +
           operand.bytes;
  };
  for (const Operand& a : first.operands) {
    for (const Operand& b : second.operands) {
      if ((a.is_written || b.is_written) && a.start < end_of(second, b) &&
          b.start < end_of(first, a) && !visit(a, b))
        return false;
    }
  }
  return true;
}

bool conflict(const Step& first, const Step& second) {
  return !all_conflicts(first, second, [](auto&, auto&) { return false; });
}

bool conflict(const Task& task, const Step& step) {
  return std::ranges::any_of(task.steps, [&](const Step* own) { return conflict(*own, step); });
}

// Whether each slice of the task's last step needs only the same slice of the others.
bool is_aligned(const Task& task) {
  const Step& last = *task.steps.back();
  return std::all_of(task.steps.begin(), task.steps.end() - 1, [&](const Step* other) {
    return all_conflicts(*other, last, [&](const Operand& first, const Operand& second) {
      const Operand a = task.slice_of(*other, first);
      const Operand b = task.slice_of(last, second);
      return a.step == b.step &&
             std::max(a.start + a.bytes, b.start + b.bytes) - std::min(a.start, b.start) <= a.step;
    });
  });
}

// Makes one task of a step and those of `stage` that it waits for, unless that would idle threads.
bool join(Stage& stage, Step& step) {
  Task joined = {.slices = step.slices, .work = step.work};
  std::int64_t fewest_slices = step.slices;
  for (const Task& task : stage) {
    if (!conflict(task, step)) continue;
    joined.steps.insert(joined.steps.end(), task.steps.begin(), task.steps.end());
    joined.slices = std::gcd(joined.slices, task.slices);
    joined.work += task.work;
    fewest_slices = std::min(fewest_slices, task.slices);
  }
  if (fewest_slices == 0) return false;
  joined.steps.push_back(&step);
  if (!is_aligned(joined)) joined.slices = 1;
  const bool loses_slices = joined.slices == 1 || joined.slices < fewest_slices;
  if (loses_slices && joined.work > joined.slices * kMostSerialWork) return false;
  std::erase_if(stage, [&](const Task& task) { return conflict(task, step); });
  stage.push_back(std::move(joined));
  return true;
}

}  // namespace

Operand Task::slice_of(const Step& step, Operand operand) const {
  const std::int64_t own = step.slices / slices;
  operand.bytes += (own - 1) * operand.step;
  operand.step *= own;
  return operand;
}

std::vector<Stage> schedule(std::span<const std::unique_ptr<Step>> steps) {
  std::vector<Stage> stages;
  for (const std::unique_ptr<Step>& step : steps) {
    const auto holds_it_up = [&](const Task& task) { return conflict(task, *step); };
    const int earliest = std::max(static_cast<int>(stages.size()) - kReach, 0);
    int& stage = step->stage = static_cast<int>(stages.size());
    while (stage > earliest && std::ranges::none_of(stages[stage - 1], holds_it_up)) --stage;
    if (stage > earliest && join(stages[stage - 1], *step)) {
      --stage;
      continue;
    }
    if (stage == stages.size()) stages.emplace_back();
    stages[stage].push_back({{step.get()}, step->slices, step->work});
  }
  for (Stage& stage : stages) std::ranges::stable_sort(stage, std::greater(), &Task::work);
  return stages;
}

}  // namespace qj
