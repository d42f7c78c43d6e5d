#include "runtime/ops/graph/graph.hpp"

#include <algorithm>
#include <atomic>
#include <optional>

#include "formats/arithmetic.hpp"
#include "runtime/ops/graph/stage_run.hpp"

namespace qj {
namespace {

constexpr std::size_t kMostMemories = 16;
// A thread that waits requests this much of its next weights at most, so that they stay in its L2.
constexpr std::size_t kMostPrefetchedBytes = 256 << 10;
constexpr std::size_t kPrefetchedAtOnce = 1 << 10;
constexpr std::uint64_t kStagesAhead = 4;
constexpr std::uint64_t kNeighbours = 4;  // who help each other

// The parts that a thread has not begun. It takes them from the front, and others from the back.
struct alignas(8) Queue {
  std::uint32_t first;
  std::uint32_t last;
};

// The start of a workspace. Each entry has a cache line to itself.
struct Board {
  template <class T>
  struct alignas(kLineBytes) Line {
    T value;
  };

  static Board& in(std::uint8_t* workspace) {
    return *reinterpret_cast<Board*>(workspace +
                                     -reinterpret_cast<std::uintptr_t>(workspace) % kLineBytes);
  }
  std::uintptr_t temporaries() const { return reinterpret_cast<std::uintptr_t>(this + 1); }

  std::optional<std::uint32_t> take(std::uint64_t owner, bool is_own) {
    const std::atomic_ref queue(queues[owner].value);
    for (Queue seen = queue.load(std::memory_order_relaxed); seen.first != seen.last;) {
      const Queue rest =
          is_own ? Queue{seen.first + 1, seen.last} : Queue{seen.first, seen.last - 1};
      if (queue.compare_exchange_weak(seen, rest, std::memory_order_relaxed))
        return is_own ? seen.first : rest.last;
    }
    return {};
  }

  // The owners who have finished. Each stage counts in one, and clears the other for the next.
  std::array<Line<std::uint64_t>, 2> finished;
  std::array<Line<Queue>, kMaxThreads> queues;  // all are empty between stages
};

// What a thread will stream first, after `stage`.
std::span<const std::uint8_t> next_bytes(std::span<const Stage> stages, std::uint64_t stage,
                                         std::uintptr_t temporaries, Share thread) {
  for (std::uint64_t next = stage + 1; next < std::min(stage + kStagesAhead, stages.size());
       ++next) {
    if (!stages[next][0].steps[0]->streams) continue;
    const StageRun run(stages[next], temporaries, thread.count);
    const StageRun::Part part = run.part_of(thread.index, 0);
    if (part.task == nullptr) break;
    const Step* announcer = part.task->steps[0]->announcer;
    if (announcer != nullptr && announcer->stage >= stage) break;
    return run.first_bytes(part);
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
  return kLineBytes + sizeof(Board) + temporary_bytes_;
}

void Graph::run() const {
  const ScratchPool::Lease workspace(context.workspaces, workspace_size());
  for (const Stage& stage : stages_) {
    const StageRun run(stage, Board::in(workspace.data()).temporaries(), context.pool.threads());
    const std::uint64_t owners = run.owners();
    // A few threads may own one more than others.
    std::uint64_t most = 0;
    for (std::uint64_t thread = 0; thread < owners; ++thread)
      most = std::max(most, run.count_of(thread));
    const auto run_part = [&](std::size_t index) {
      const StageRun::Part part = run.part_of(index / most, index % most);
      if (part.task != nullptr) run.run(part, context.scratch);
    };
    owners* most == 1 ? run_part(0) : context.pool.run(owners * most, run_part);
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
  Board& board = Board::in(workspace.data());
  const StageRun run(stages_[stage], board.temporaries(), thread.count);
  const auto own = static_cast<std::uint32_t>(run.count_of(thread.index));
  if (thread.index == 0) board.finished[(stage + 1) % 2].value = 0;
  // Before the first stage, the board may hold anything.
  if (stage == 0 || thread.count == 1) {
    board.queues[thread.index].value = {};
    for (std::uint32_t index = 0; index < own; ++index)
      run.run(run.part_of(thread.index, index), context.scratch);
    return;
  }

  if (own > 1)
    std::atomic_ref(board.queues[thread.index].value).store({1, own}, std::memory_order_relaxed);
  if (own > 0) run.run(run.part_of(thread.index, 0), context.scratch);
  for (std::uint64_t distance = 0; distance < kNeighbours && own > 0; ++distance) {
    const std::uint64_t owner = thread.index ^ distance;
    if (owner >= thread.count) continue;
    while (const auto index = board.take(owner, distance == 0))
      run.run(run.part_of(owner, *index), context.scratch);
  }

  if (stages_[stage][0].steps[0]->streams) return;
  const std::atomic_ref finished(board.finished[stage % 2].value);
  const std::uint64_t owners = run.owners();
  if (own > 0 && finished.fetch_add(1, std::memory_order_relaxed) + 1 == owners) return;
  prefetch_until(next_bytes(stages_, stage, board.temporaries(), thread),
                 [&] { return finished.load(std::memory_order_relaxed) == owners; });
}

}  // namespace qj
