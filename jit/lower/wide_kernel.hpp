// The two functions of a batched kernel in a wide mode. Each call takes one span; see WideRounding.
//
//   expand    decodes and rotates a strip into floats, and raises the largest magnitude of each of
//             its rows in Pointer::sums. GroupPacker::round_strip then makes a *wide strip* of
//             them: 16 scales, 16 seeds, then for each quad a vector of biased bytes, or one of
//             even and one of odd words.
//   multiply  sums all products of a span as integers, so its loop is multiplications alone.
#pragma once

#include "jit/lower/kernel_plan.hpp"

namespace qj {

inline constexpr int kWideSeedsOffset = 4 * kPanelRows;
inline constexpr int kWideCodesOffset = 8 * kPanelRows;

inline int wide_strip_bytes(const DotPlan& plan) {
  return kWideCodesOffset + kPanelRows * plan.stretch_bytes;
}

Program plan_wide_expansion(const Format& format, Order order, const DotPlan& plan);
Program plan_wide_tile(const Format& format, const DotPlan& plan, const Variant& variant);

}  // namespace qj
