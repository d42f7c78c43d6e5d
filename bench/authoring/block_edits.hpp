// Diagnoses test a guess about a descriptor by making the opposite change to the blocks.
#pragma once

#include <quantjit/authoring.hpp>

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "io/settings.hpp"

namespace jitbench {

// The values before any transform.
std::vector<float> stored_values(const AnyWeights& weights);

// The same, once `edit` has changed a copy of each block.
using BlockEdit = std::function<void(std::span<std::byte> block)>;
std::vector<float> values_after(const AnyWeights& row_major, const BlockEdit& edit);

std::vector<std::span<const std::byte>> blocks_of(const AnyWeights& row_major);

// Enough of the first weights to tell entries apart, and few enough to decode hundreds of times.
AnyWeights first_weights(const AnyWeights& row_major);

// Whether the field lies in each block, and no two of its entries share bits.
bool has_separate_entries(const Format& format, const quantjit::Field& field);

}  // namespace jitbench
