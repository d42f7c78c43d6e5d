// Sorts steps into stages, between which all threads meet.
//
// Each step goes as early as the bytes that it touches allow. A light one joins the *task* that it
// waits for, if the same thread can run both slice by slice. So no pattern is needed to fuse a
// residual, a norm, its weight and the rounding of x, or to run q, k and v side by side.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/ops/graph/step.hpp"

namespace qj {

// One heavy step, or light ones in turn.
struct Task {
  std::vector<Step*> steps;
  std::int64_t slices = 0;  // it divides those of each step
  std::int64_t work = 0;
  std::int64_t scratch_bytes = 0;  // for each slice

  // What an operand of one of its steps spans for each of the task's slices.
  Operand slice_of(const Step& step, Operand operand) const;
};

// Its tasks are independent of each other. The largest comes first.
using Stage = std::vector<Task>;

std::vector<Stage> schedule(std::span<const std::unique_ptr<Step>> steps);

}  // namespace qj
