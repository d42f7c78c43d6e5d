// An emitted step of attention, and the arguments that it takes.
#pragma once

#include "dispatch/kernels/kernel.hpp"
#include "jit/attention/attention_plan.hpp"
#include "jit/attention/word_plan.hpp"

namespace qj {

// Rows of stored bytes, `step` apart.
struct StoredRows {
  const std::uint8_t* first = nullptr;
  std::int64_t step = 0;

  static StoredRows of(const float* slice) {
    return {reinterpret_cast<const std::uint8_t*>(slice)};
  }
  StoredRows from(std::int64_t row) const { return {first + row * step, step}; }
};

// The rows of queries that a mix serves. `weights` points at the first position to take.
struct MixRows {
  const float* weights;
  const SoftmaxState* states;
  float* sums;
};

// Some steps of a tile in words. Each pointer is at the first of them.
struct WordSteps {
  std::int64_t count;
  std::int32_t* keys;
  std::int32_t* values;
  float* scales;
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
    args.stride = keys.step;
    args.point(Pointer::queries, queries);
    args.point(Pointer::scores, scores);
    run(args, strips, {keys.first, kQuad * keys.step}, ahead);
  }

  void softmax(std::int64_t rows, float* scores, const float* biases, const ScoreSettings& settings,
               SoftmaxState* states, float* weights) const {
    KernelArgs args;
    args.units = rows;
    args.stride = 4 * kPanelRows * rows;
    args.point(Pointer::scores, scores);
    args.point(Pointer::biases, biases);
    args.point(Pointer::settings, &settings);
    args.point(Pointer::states, states);
    args.point(Pointer::probabilities, weights);
    code(args);
  }

  void expand(std::int64_t positions, StoredRows values, float* expanded) const {
    KernelArgs args;
    args.point(Pointer::expanded, expanded);
    run(args, positions, values, {});
  }

  // For `mix_expanded` too, whose values are a slice of the expanded ones.
  void mix(std::int64_t positions, StoredRows values, const MixRows& rows,
           PrefetchList ahead) const {
    KernelArgs args;
    args.point(Pointer::expanded, values.first);
    args.point(Pointer::probabilities, rows.weights);
    args.point(Pointer::states, rows.states);
    args.point(Pointer::sums, rows.sums);
    run(args, positions, values, ahead);
  }

  // For `round_keys` and `round_values`.
  void round(const WordSteps& steps, StoredRows rows) const {
    KernelArgs args;
    args.stride = rows.step;
    args.point(Pointer::expanded,
               variant.step == AttentionStep::round_keys ? steps.keys : steps.values);
    args.point(Pointer::scales, steps.scales);
    run(args, steps.count, rows, {});
  }

  void word_score(const WordSteps& steps, const std::int32_t* queries, const BundleState* states,
                  std::int32_t* dots, PrefetchList ahead) const {
    KernelArgs args;
    args.point(Pointer::expanded, steps.keys);
    args.point(Pointer::scales, steps.scales);
    args.point(Pointer::queries, queries);
    args.point(Pointer::states, states);
    args.point(Pointer::scores, dots);
    run(args, steps.count, {}, ahead);
  }

  void word_softmax(const WordSteps& steps, std::int32_t* dots, const float* biases,
                    const ScoreSettings& settings, BundleState& state,
                    std::int32_t* weights) const {
    KernelArgs args;
    args.units = steps.count;
    args.point(Pointer::scales, steps.scales);
    args.point(Pointer::scores, dots);
    args.point(Pointer::biases, biases);
    args.point(Pointer::settings, &settings);
    args.point(Pointer::states, &state);
    args.point(Pointer::probabilities, weights);
    code(args);
  }

  void word_mix(const WordSteps& steps, const std::int32_t* weights, const BundleState* states,
                float* means, PrefetchList ahead) const {
    KernelArgs args;
    args.point(Pointer::expanded, steps.values);
    args[Pointer::expanded].strip_step = -4 * steps.count * WordLayout::value_step(variant.width);
    args.point(Pointer::probabilities, weights);
    args.point(Pointer::states, states);
    args.point(Pointer::sums, means);
    run(args, steps.count, {}, ahead);
  }

  const AttentionVariant variant;
  const Executable code;

 private:
  void run(KernelArgs& args, std::int64_t units, StoredRows cache, PrefetchList ahead) const {
    args.units = units;
    args.point(Pointer::weights, cache.first);
    args[Pointer::weights].strip_step = cache.step;
    args.point(Pointer::prefetch, ahead.offsets);
    args[Pointer::ahead].start = ahead.base;
    code(args);
  }
};

}  // namespace qj
