#pragma once

#include <cstdint>
#include <initializer_list>

#include "support/helpers.hpp"

namespace test {

inline AnyWeights random_weights(const Format& format, std::uint64_t out, std::uint64_t in) {
  return AnyWeights::random(format, Order::row_major, {out, in}, out + in);
}

// Checks that an emitted kernel serves every ISA, order, mode and batch size, and that it passes
// the cross-check on these operands, with W, x and y hard against guard pages.
void check_kernels(const AnyWeights& weights, std::span<const float> x,
                   std::initializer_list<std::uint64_t> batches);

// The largest difference, relative to the norms of a row of x and of the largest row of W.
double relative_error(std::span<const float> actual, std::span<const float> expected,
                      std::span<const float> x, const AnyWeights& weights);

// Sanitizers see only the emitter, and slow it. Under them a format takes each order in one mode.
bool is_its_turn(const Format& format, Order order, Activations mode);

// A one-hot x must return each weight exactly, alone and in a batch.
void check_one_hot(const AnyWeights& weights);

}  // namespace test
