// The one argument of every emitted function (System V calling convention).
#pragma once

#include <array>
#include <cstdint>

namespace qj {

enum class Pointer : std::uint8_t {
  weights,
  header,
  prefetch,
  activations,
  expanded,
  sums,
  // Attention's own; see attention_plan.hpp.
  queries,
  scores,
  biases,
  settings,
  states,
  probabilities,
  scales,
  ahead,
  // The function's own memory.
  locals,
  spills,
  constants
};

inline constexpr int kArgumentPointers = static_cast<int>(Pointer::locals);

// A function that decodes weights runs
//   for each unit: { for each strip: { body; pointer += strip_step; } pointer += unit_step; }
// where a strip is 16 rows of W.
struct Walk {
  std::uintptr_t start;
  std::int64_t strip_step;
  std::int64_t unit_step;
};

// A function reads only what it uses. The rest is left unset, as filling it would slow small calls.
struct KernelArgs {
  std::array<Walk, kArgumentPointers> walks;
  // What Address::strides multiplies: the bytes between the rows of weights in place, between the
  // streams of panels, or between the strips of a buffer.
  std::int64_t stride;
  std::int64_t units;  // the counts are at least 1
  std::int64_t strips;

  Walk& operator[](Pointer pointer) { return walks[static_cast<int>(pointer)]; }
  void point(Pointer pointer, const void* start) {
    (*this)[pointer].start = reinterpret_cast<std::uintptr_t>(start);
  }
};

// On Windows too, kernels take their argument in rdi, and keep no vector register.
using KernelFunction = void(__attribute__((sysv_abi)) *)(const KernelArgs*);

}  // namespace qj
