// How many bytes of weights the plug-in may hold, without breaking a program that runs without it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace quantjit::llama {

inline constexpr std::uint64_t kMebibyte = 1 << 20;

struct MemoryBudget {
  std::uint64_t bytes;  // for all models together
  std::string refusal;  // the reason for leaving a weight beyond that
};

// The user's own figure. Throws if the variable holds anything else.
std::optional<MemoryBudget> budget_from_environment();

// What the system can spare now. The plug-in's buffers already hold `held` bytes of weights.
MemoryBudget measure_budget(std::uint64_t held);

// Whether pages count even while they are untouched, as those of a thread's stack and heap are.
bool mappings_are_limited();

}  // namespace quantjit::llama
