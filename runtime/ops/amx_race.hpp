// Whether AMX's tiles serve a product. Nothing is assumed of their speed: unless a profile sets
// `amx_rows`, they race the vector kernel that they would replace, once in a process for each
// format.
#pragma once

#include <cstdint>

#include "dispatch/kernels/table.hpp"
#include "dispatch/tuning/auto_mode.hpp"

namespace qj {

struct ModeChoice {
  Activations mode;
  bool amx = false;
};

// resolve_mode, and the tiles where they win. It ignores `order`, but for the kernels that it
// races.
ModeChoice choose_mode(KernelTable& table, const FormatPtr& format, Order order, Activations wanted,
                       const ProductShape& shape);

// The time of a product, which is that of decoding W and then the same for each row of x.
struct BatchCost {
  double fixed;
  double for_row;
};

// The fewest rows from which the tiles clearly win, or kNoBatch. It moves in coarse steps, so that
// most runs agree.
int break_even(const BatchCost& tiles, const BatchCost& vectors);

}  // namespace qj
