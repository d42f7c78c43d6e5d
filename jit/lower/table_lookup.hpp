// Emits table[index] for constant tables, from registers where they are small enough.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "jit/ir/builder.hpp"

namespace qj {

inline constexpr std::size_t kShuffleEntries = 16;
// Past this, permuting every part of a table costs as much as gathering from it.
inline constexpr std::size_t kMostPermutedWords = 512;
inline constexpr std::size_t kMostPermutedBytes = 4096;

// In every byte, for a table of up to 256.
Value look_up_bytes(Builder& builder, std::span<const std::uint8_t> table, Value index);
// In every byte, by the index low + 256 * high, for a table whose size is a power of two; VBMI.
Value permute_bytes(Builder& builder, std::span<const std::uint8_t> table, Value low, Value high);
// In both halves of every lane, for a table whose size is a power of two; AVX-512.
Value look_up_words(Builder& builder, std::span<const std::uint16_t> table, Value index);
Value look_up_floats(Builder& builder, std::vector<float> table, Value index);

}  // namespace qj
