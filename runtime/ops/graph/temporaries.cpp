#include "runtime/ops/graph/temporaries.hpp"

#include <algorithm>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

// Gives each request the lowest place that is free for all of its time. They come by their starts.
class FirstFit {
 public:
  std::int64_t take(std::int64_t bytes, Range time) {
    std::erase_if(taken_, [&](const Taken& other) { return other.until <= time.first; });
    bytes = round_up<std::int64_t>(bytes, kLineBytes);
    std::int64_t place = 0;
    auto next = taken_.begin();
    for (; next != taken_.end() && next->bytes.first < place + bytes; ++next)
      place = next->bytes.last;
    taken_.insert(next, {{place, place + bytes}, time.last});
    size = std::max(size, place + bytes);
    return place;
  }

  std::int64_t size = 0;

 private:
  struct Taken {
    Range bytes;
    std::int64_t until;
  };
  std::vector<Taken> taken_;
};

struct Life {
  const Task* task = nullptr;    // the first that uses it
  std::int64_t slice_bytes = 0;  // 0 if it cannot lie in scratch memory
  std::int64_t last_stage = 0;
  std::int64_t last_step = 0;  // of its last task
  std::int64_t place = -1;
};

}  // namespace

std::uintptr_t Temporaries::add(std::uint64_t bytes) {
  if (bytes >= kSpacing || sizes_.size() == kFirst / kSpacing) {
    fail(Fault::argument, "a graph has up to {} temporaries of under {} GiB; split the work",
         kFirst / kSpacing, kSpacing >> 30);
  }
  sizes_.push_back(static_cast<std::int64_t>(bytes));
  return kFirst + (sizes_.size() - 1) * kSpacing;
}

void Temporaries::check(const Operand& operand, std::int64_t slices) const {
  if (!holds(operand)) return;
  const std::int64_t end =
      offset_within(operand) + std::max<std::int64_t>(slices - 1, 0) * operand.step + operand.bytes;
  if (index_of(operand) >= sizes_.size())
    fail(Fault::argument,
         "an array lies in no temporary of this graph; take it from qj_graph_temporary");
  if (end > sizes_[index_of(operand)]) {
    fail(Fault::argument, "a step uses {} bytes of a temporary that has {}; make that larger", end,
         sizes_[index_of(operand)]);
  }
}

std::int64_t Temporaries::place(std::span<Stage> stages) const {
  std::vector<Life> lives(sizes_.size());
  const auto for_uses = [&](const Task& task, auto visit) {
    for (std::int64_t index = 0; index < std::ssize(task.steps); ++index) {
      for (Operand& operand : task.steps[index]->operands) {
        if (holds(operand)) visit(index, *task.steps[index], operand, lives[index_of(operand)]);
      }
    }
  };
  const auto slice_bytes = [&](const Task& task, const Step& step, const Operand& operand) {
    if (task.slices <= 1) return task.slices * sizes_[index_of(operand)];
    const Operand slice = task.slice_of(step, operand);
    return offset_within(slice) + slice.bytes <= slice.step ? slice.step : 0;
  };
  for (const Stage& stage : stages) {
    for (const Task& task : stage) {
      for_uses(task, [&](std::int64_t index, const Step& step, const Operand& operand, Life& life) {
        const std::int64_t bytes = slice_bytes(task, step, operand);
        if (life.task == nullptr) life = {&task, bytes};
        if (life.task != &task || life.slice_bytes != bytes) life.slice_bytes = 0;
        life.last_stage = step.stage;
        life.last_step = index;
      });
    }
  }

  FirstFit workspace;
  for (Stage& stage : stages) {
    for (Task& task : stage) {
      FirstFit scratch;
      for_uses(task, [&](std::int64_t index, const Step& step, Operand& operand, Life& life) {
        const bool is_private = life.slice_bytes != 0;
        if (life.place < 0) {
          life.place = is_private ? scratch.take(life.slice_bytes, {index, life.last_step + 1})
                                  : workspace.take(sizes_[index_of(operand)],
                                                   {step.stage, life.last_stage + 1});
        }
        operand.home = is_private ? Operand::Home::scratch : Operand::Home::workspace;
        operand.place = life.place;
      });
      task.scratch_bytes = scratch.size;
    }
  }
  return workspace.size;
}

}  // namespace qj
