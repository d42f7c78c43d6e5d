#include "runtime/ops/graph/graph.hpp"

#include <algorithm>
#include <atomic>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

constexpr std::size_t kMostMemories = 16;
constexpr std::int64_t kBlockWork = 16 << 10;  // whose values stay in a core's cache
// A thread that waits requests this much of its next weights at most, so that they stay in its L2.
constexpr std::size_t kMostPrefetchedBytes = 256 << 10;
constexpr std::size_t kPrefetchedAtOnce = 1 << 10;
constexpr std::uint64_t kStagesAhead = 4;

// The workspace starts with two of these. Each stage uses one, and clears the other for the next.
struct alignas(kLineBytes) Tally {
  std::uint64_t taken;  // of the shares beyond each thread's first
  std::uint64_t done;
};

// One run of one stage, whose shares are numbered through all of its tasks.
class StageRun {
 public:
  StageRun(const Stage& stage, std::uintptr_t temporaries, std::uint64_t threads)
      : stage_(stage), temporaries_(temporaries), threads_(threads) {}

  std::uint64_t shares_of(const Task& task) const {
    if (threads_ == 1) return 1;
    if (task.slices == 0) return task.steps[0]->shares(threads_);
    return shares_for(task.work, task.slices, threads_);
  }

  std::uint64_t shares() const {
    std::uint64_t count = 0;
    for (const Task& task : stage_) count += shares_of(task);
    return count;
  }

  // The task is null if there are not so many.
  std::pair<const Task*, Share> share_at(std::uint64_t index) const {
    for (const Task& task : stage_) {
      const std::uint64_t count = shares_of(task);
      if (index < count) return {&task, {index, count}};
      index -= count;
    }
    return {};
  }

  void run(const Task& task, Share share, ScratchPool& scratch) const {
    if (task.slices == 0)
      return task.steps[0]->run_share(addresses_of(*task.steps[0]), scratch, share);
    const std::int64_t block = std::clamp<std::int64_t>(
        kBlockWork / ceil_div(std::max<std::int64_t>(task.work, 1), task.slices), 1, task.slices);
    const ScratchPool::Lease lease(scratch, block * task.scratch_bytes);
    for_parts(share.of(task.slices), block, [&](Range slices) {
      for (const Step* step : task.steps) {
        const std::int64_t times = step->slices / task.slices;
        const Range own = {slices.first * times, slices.last * times};
        step->run_slices(addresses_of(*step, lease.data(), block, own.first), own);
      }
    });
  }

  // Scratch memory holds `block` of its task's slices, from the step's `first_slice` on.
  Addresses addresses_of(const Step& step, const std::uint8_t* scratch = nullptr,
                         std::int64_t block = 0, std::int64_t first_slice = 0) const {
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

 private:
  const Stage& stage_;
  std::uintptr_t temporaries_;
  std::uint64_t threads_;
};

Tally* tallies_in(std::uint8_t* workspace) {
  return reinterpret_cast<Tally*>(workspace +
                                  -reinterpret_cast<std::uintptr_t>(workspace) % kLineBytes);
}

std::uintptr_t temporaries_in(std::uint8_t* workspace) {
  return reinterpret_cast<std::uintptr_t>(tallies_in(workspace) + 2);
}

// What a thread will stream first, after `stage`.
std::span<const std::uint8_t> next_bytes(std::span<const Stage> stages, std::uint64_t stage,
                                         std::uintptr_t temporaries, Share thread) {
  for (std::uint64_t next = stage + 1; next < std::min(stage + kStagesAhead, stages.size());
       ++next) {
    if (!stages[next][0].steps[0]->streams) continue;
    const StageRun run(stages[next], temporaries, thread.count);
    const auto [task, share] = run.share_at(thread.index);
    const Step* step = task != nullptr ? task->steps[0] : nullptr;
    if (step == nullptr || (step->announcer != nullptr && step->announcer->stage >= stage)) break;
    return step->first_bytes(run.addresses_of(*step), share);
  }
  return {};
}

// Keeps memory busy while others finish a stage. It goes on where it stopped in the stage before.
template <class IsDone>
void prefetch_until(std::span<const std::uint8_t> bytes, const IsDone& is_done) {
  thread_local std::span<const std::uint8_t> requested;
  std::size_t next = requested.data() == bytes.data() ? requested.size() : 0;
  const std::size_t end = std::min(bytes.size(), kMostPrefetchedBytes);
  while (next < end && !is_done()) {
    for (const std::size_t stop = std::min(next + kPrefetchedAtOnce, end); next < stop;
         next += kLineBytes)
      __builtin_prefetch(&bytes[next], 0, 2);
  }
  requested = bytes.first(std::min(next, bytes.size()));
}

}  // namespace

View Graph::temporary(Element type, const Counts& counts) {
  View view = View::dense(0, type, counts);
  view.start = temporary(view.extent());
  return view;
}

const Step& Graph::add(std::unique_ptr<Step> step) {
  if (temporary_bytes_ >= 0)
    fail(Fault::argument, "the graph is finished; add its steps before that");
  for (const Operand& operand : step->operands) {
    temporaries_.check(operand, step->slices);
    const View whole = View::dense(
        operand.start, Element::byte,
        {std::max<std::int64_t>(step->slices - 1, 0) * operand.step + operand.bytes, 1, 1, 1});
    if (operand.is_written)
      std::erase_if(memories_, [&](const Memory& memory) { return memory.source.overlaps(whole); });
  }
  return *steps_.emplace_back(std::move(step));
}

std::uintptr_t Graph::recall(const View& source, std::uint64_t recipe) const {
  const auto found = std::ranges::find_if(memories_, [&](const Memory& memory) {
    return memory.recipe == recipe && memory.source == source;
  });
  return found != memories_.end() ? found->result : 0;
}

void Graph::remember(const View& source, std::uint64_t recipe, std::uintptr_t result) {
  if (memories_.size() == kMostMemories) memories_.erase(memories_.begin());
  memories_.push_back({source, recipe, result});
}

void Graph::finish() {
  if (temporary_bytes_ >= 0) return;
  stages_ = schedule(steps_);
  temporary_bytes_ = temporaries_.place(stages_);
}

void Graph::require_finished() const {
  if (temporary_bytes_ < 0) fail(Fault::argument, "the graph has no plan yet; finish it first");
}

std::uint64_t Graph::workspace_size() const {
  require_finished();
  return 3 * sizeof(Tally) + temporary_bytes_;
}

void Graph::run() const {
  const ScratchPool::Lease workspace(context.workspaces, workspace_size());
  for (const Stage& stage : stages_) {
    const StageRun run(stage, temporaries_in(workspace.data()), context.pool.threads());
    const auto run_share = [&](std::size_t index) {
      const auto [task, share] = run.share_at(index);
      run.run(*task, share, context.scratch);
    };
    const std::uint64_t shares = run.shares();
    shares == 1 ? run_share(0) : context.pool.run(shares, run_share);
  }
}

void Graph::compute(std::span<std::uint8_t> workspace, std::uint64_t stage, Share thread) const {
  if (workspace.size() < workspace_size())
    fail(Fault::argument, "the workspace has {} bytes, but the graph needs {}", workspace.size(),
         workspace_size());
  if (stage >= stages_.size() || thread.index >= thread.count) {
    fail(Fault::argument, "stage {} must be below {}, and ith = {} below nth = {}", stage,
         stages_.size(), thread.index, thread.count);
  }
  Tally* tallies = tallies_in(workspace.data());
  const std::uintptr_t temporaries = temporaries_in(workspace.data());
  if (thread.index == 0) tallies[(stage + 1) % 2] = {};
  const StageRun run(stages_[stage], temporaries, thread.count);

  // Nobody has cleared the first stage's tally, and on several nodes a thread keeps to its own
  // rows.
  if (stage == 0 || thread.count == 1 || context.nodes() > 1) {
    for (const Task& task : stages_[stage]) run.run(task, thread, context.scratch);
    return;
  }
  Tally& tally = tallies[stage % 2];
  const std::uint64_t shares = run.shares();
  for (std::uint64_t index = thread.index; index < shares;) {
    const auto [task, share] = run.share_at(index);
    run.run(*task, share, context.scratch);
    if (std::atomic_ref(tally.done).fetch_add(1, std::memory_order_relaxed) + 1 == shares) return;
    index =
        shares <= thread.count
            ? shares
            : thread.count + std::atomic_ref(tally.taken).fetch_add(1, std::memory_order_relaxed);
  }
  prefetch_until(next_bytes(stages_, stage, temporaries, thread), [&] {
    return std::atomic_ref(tally.done).load(std::memory_order_relaxed) == shares;
  });
}

}  // namespace qj
