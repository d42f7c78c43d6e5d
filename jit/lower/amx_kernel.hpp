// The second function of a batched kernel on AMX's tiles, in w8a8 or bf16. It takes x, the expanded
// weights and the sums just as the vector kernel of that mode does.
//
//                   tmm6    tmm7     two strips of W
//           tmm4    tmm0    tmm1
//           tmm5    tmm2    tmm3
//     32 rows of x      sums
#pragma once

#include <array>
#include <cstdint>

#include "jit/lower/kernel_plan.hpp"

namespace qj {

inline constexpr int kAmxRows = 32;
inline constexpr int kAmxStrips = 2;

// The operand of ldtilecfg. Palette 0 means that the tiles are not in use.
struct AmxConfig {
  std::uint8_t palette = 0;
  std::array<std::uint8_t, 15> reserved{};
  std::array<std::uint16_t, 16> row_bytes{};
  std::array<std::uint8_t, 16> rows{};
};
static_assert(sizeof(AmxConfig) == 64);

// The weights of a row that one trip of the loop takes.
int amx_depth(const DotPlan& plan);
// The caller loads this before the function runs.
AmxConfig amx_config(const DotPlan& plan, const Variant& variant);
Program plan_amx_tile(const Format& format, const DotPlan& plan, const Variant& variant);

}  // namespace qj
