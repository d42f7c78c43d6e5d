#include "runtime/ops/graph/stage_run.hpp"

#include <algorithm>

#include "formats/arithmetic.hpp"
#include "runtime/ops/graph/temporaries.hpp"

namespace qj {
namespace {

constexpr std::int64_t kBlockWork = 16 << 10;  // whose values stay in a core's cache

}  // namespace

StageRun::StageRun(const Stage& stage, std::uintptr_t temporaries, std::uint64_t threads)
    : stage_(stage), temporaries_(temporaries), threads_(threads) {}

std::uint64_t StageRun::shares_of(const Task& task) const {
  if (threads_ == 1) return 1;
  return task.slices == 0 ? task.steps[0]->shares(threads_)
                          : shares_for(task.work, task.slices, threads_);
}

// Calls visit(task, its shares, those of the thread). Small tasks go to the threads in turn.
template <class Visit>
void StageRun::for_owned(std::uint64_t thread, Visit visit) const {
  std::uint64_t turn = thread;
  for (const Task& task : stage_) {
    const std::uint64_t count = shares_of(task);
    if (count >= threads_) {
      visit(task, count, Share{thread, threads_}.of(static_cast<std::int64_t>(count)));
      continue;
    }
    const auto own = static_cast<std::int64_t>(turn);
    if (turn < count) visit(task, count, Range{own, own + 1});
    turn = (turn + threads_ - count) % threads_;
  }
}

std::uint64_t StageRun::count_of(std::uint64_t thread) const {
  std::uint64_t count = 0;
  for_owned(thread, [&](const Task&, std::uint64_t, Range own) { count += own.size(); });
  return count;
}

StageRun::Part StageRun::part_of(std::uint64_t thread, std::uint64_t index) const {
  Part part;
  for_owned(thread, [&](const Task& task, std::uint64_t count, Range own) {
    if (part.task == nullptr && index < own.size()) part = {&task, {own.first + index, count}};
    index -= own.size();
  });
  return part;
}

std::uint64_t StageRun::owners() const {
  std::uint64_t shares = 0;
  for (const Task& task : stage_) shares += shares_of(task);
  return std::min(shares, threads_);
}

void StageRun::run(const Part& part, ScratchPool& scratch) const {
  const Task& task = *part.task;
  if (task.slices == 0)
    return task.steps[0]->run_share(addresses_of(*task.steps[0]), scratch, part.share);
  const std::int64_t block = std::clamp<std::int64_t>(
      kBlockWork / ceil_div(std::max<std::int64_t>(task.work, 1), task.slices), 1, task.slices);
  const ScratchPool::Lease lease(scratch, block * task.scratch_bytes);
  for_parts(part.share.of(task.slices), block, [&](Range slices) {
    for (const Step* step : task.steps) {
      const std::int64_t times = step->slices / task.slices;
      const Range own = {slices.first * times, slices.last * times};
      step->run_slices(addresses_of(*step, lease.data(), block, own.first), own);
    }
  });
}

std::span<const std::uint8_t> StageRun::first_bytes(const Part& part) const {
  const Step& step = *part.task->steps[0];
  return step.first_bytes(addresses_of(step), part.share);
}

// Scratch memory holds `block` of its task's slices, from the step's `first_slice` on.
Addresses StageRun::addresses_of(const Step& step, const std::uint8_t* scratch, std::int64_t block,
                                 std::int64_t first_slice) const {
  Addresses addresses;
  std::ranges::transform(step.operands, addresses.starts.begin(), [&](const Operand& operand) {
    if (operand.home == Operand::Home::caller) return operand.start;
    const std::int64_t within = Temporaries::offset_within(operand);
    if (operand.home == Operand::Home::workspace) return temporaries_ + operand.place + within;
    return reinterpret_cast<std::uintptr_t>(scratch) + block * operand.place + within -
           first_slice * operand.step;
  });
  return addresses;
}

}  // namespace qj
