// How many bytes of weights the plug-in may hold, without breaking a program that runs without it.
#pragma once

#include <cstdint>
#include <string>

namespace quantjit::llama {

inline constexpr std::uint64_t kMebibyte = 1 << 20;

struct MemoryBudget {
  std::uint64_t bytes;  // for all models together
  std::string refusal;  // the reason for serving a weight in place beyond that
};

// What the system can spare now. The plug-in's buffers already hold `held` bytes of weights.
MemoryBudget measure_budget(std::uint64_t held);

// Whether pages count even while they are untouched, as those of a thread's stack and heap are.
bool mappings_are_limited();

}  // namespace quantjit::llama
