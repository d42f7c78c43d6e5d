#pragma once

#include <boost/test/unit_test.hpp>
#include <quantjit/quantjit.hpp>

#include <array>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "support/system.hpp"

namespace test {

using quantjit::Activations;
using quantjit::AnyWeights;
using quantjit::Context;
using quantjit::Format;
using quantjit::Isa;
using quantjit::Order;

inline constexpr std::array kOrders = {Order::row_major, Order::input_major, Order::panel};
inline constexpr std::array kModes = {Activations::f32,  Activations::i8,     Activations::i16,
                                      Activations::bf16, Activations::w12a12, Activations::w8a8,
                                      Activations::w7a7};
// In these, small integers give exact sums.
inline constexpr std::span kUnrotatedModes = std::span(kModes).first<4>();
// A bf16 kernel rounds only in batches, and flushes subnormals, so results need not repeat.
inline constexpr std::span kModesWithoutBf16 = std::span(kModes).first<3>();
// More rows of x than any direct kernel takes, and no whole number of tiles.
inline constexpr int kBatched = 19;

// One single-threaded context for each ISA of this CPU, the interpreter first. The others are named
// as skipped.
const std::vector<Context>& contexts();
// A precondition for tests of emitted code.
boost::test_tools::assertion_result has_avx2(boost::unit_test::test_unit_id unit);
// A precondition for tests that starve the process of memory.
boost::test_tools::assertion_result unsanitized(boost::unit_test::test_unit_id unit);
boost::test_tools::assertion_result makes_links(boost::unit_test::test_unit_id unit);
// QUANTJIT_TEST_QUICK=1 asks for fewer cases, for emulators.
bool quick();
bool sanitized();

Floats gaussian(std::size_t count, unsigned seed);
Floats multiply(const Context& context, std::span<const float> x, const AnyWeights& w,
                Activations mode);
bool same_bits(std::span<const float> a, std::span<const float> b);

std::string replaced(std::string text, const std::string& from, const std::string& to);

// The message of the exception that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);
boost::test_tools::assertion_result mentions(const std::string& text, const std::string& part);

}  // namespace test
