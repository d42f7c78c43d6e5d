// An emitted step of attention, and the arguments that it takes.
#pragma once

#include "dispatch/kernels/kernel.hpp"
#include "jit/attention/attention_plan.hpp"

namespace qj {

// Rows of stored bytes, `step` apart.
struct StoredRows {
  const std::uint8_t* first = nullptr;
  std::int64_t step = 0;

  StoredRows from(std::int64_t row) const { return {first + row * step, step}; }
};

// The rows of queries that a mix serves. `weights` points at the first position to take.
struct MixRows {
  const float* weights;
  const SoftmaxState* states;
  float* sums;
};

// Each function is for the step of its name, and takes at least one row or position.
class AttentionKernel {
 public:
  AttentionKernel(const AttentionVariant& variant, const MachineCode& code)
      : variant(variant), code(code) {}

  // The scores lie by strip, and then by row.
  void score(std::int64_t strips, StoredRows keys, const float* queries, float* scores,
             PrefetchList ahead) const {
    KernelArgs args;
    args.units = strips;
    args.stride = keys.step;
    set(args, {keys.first, kQuad * keys.step});
    set(args, attention_pointer::kQueries, queries);
    set(args, attention_pointer::kScores, scores);
    set(args, attention_pointer::kExpanded, ahead);
    code(args);
  }

  void softmax(std::int64_t rows, float* scores, const float* biases, const ScoreSettings& settings,
               SoftmaxState* states, float* weights) const {
    KernelArgs args;
    args.units = rows;
    args.stride = 4 * kPanelRows * rows;
    set(args, attention_pointer::kScores, scores);
    set(args, attention_pointer::kBiases, biases);
    set(args, attention_pointer::kSettings, &settings);
    set(args, attention_pointer::kStates, states);
    set(args, attention_pointer::kWeights, weights);
    code(args);
  }

  void mix(std::int64_t positions, StoredRows values, const MixRows& rows,
           PrefetchList ahead) const {
    KernelArgs args;
    set(args, values);
    set(args, attention_pointer::kExpanded, ahead);
    run_mix(args, positions, rows);
  }

  void expand(std::int64_t positions, StoredRows values, float* expanded) const {
    KernelArgs args;
    args.units = positions;
    set(args, values);
    set(args, attention_pointer::kExpanded, expanded);
    code(args);
  }

  void mix_expanded(std::int64_t positions, const float* slice, const MixRows& rows,
                    PrefetchList ahead) const {
    KernelArgs args;
    set(args, attention_pointer::kExpanded, slice);
    set(args, attention_pointer::kStored, ahead);
    run_mix(args, positions, rows);
  }

  const AttentionVariant variant;
  const Executable code;

 private:
  static void set(KernelArgs& args, Pointer pointer, const void* start) {
    args[pointer].start = reinterpret_cast<std::uintptr_t>(start);
  }
  static void set(KernelArgs& args, StoredRows values) {
    set(args, attention_pointer::kStored, values.first);
    args[attention_pointer::kStored].strip_step = values.step;
  }
  static void set(KernelArgs& args, Pointer base, PrefetchList ahead) {
    args[base].start = ahead.base;
    set(args, attention_pointer::kAhead, ahead.offsets);
  }
  void run_mix(KernelArgs& args, std::int64_t positions, const MixRows& rows) const {
    args.units = positions;
    set(args, attention_pointer::kWeights, rows.weights);
    set(args, attention_pointer::kStates, rows.states);
    set(args, attention_pointer::kSums, rows.sums);
    code(args);
  }
};

}  // namespace qj
