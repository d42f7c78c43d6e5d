#include "dispatch/tuning.hpp"

#include <algorithm>

namespace qj {

Tuning default_tuning(const Format& format, Order order, Isa isa, Activations mode,
                      const Cpu& cpu) {
  const bool exact = format.effective(mode) == Activations::f32;
  const bool wide = is_avx512(isa);
  Tuning tuning;
  tuning.direct_rows = 4;
  // Two vectors wide; the sums take what the operands leave of the registers.
  tuning.tile_strips = wide ? 2 : 1;
  tuning.tile_rows = wide ? (exact ? 12 : 8) : (exact ? 6 : 4);

  const int weight_bytes = exact ? 4 : 1;
  const int strip_unit_bytes = kPanelRows * weight_bytes * format.unit_weights;
  tuning.block_units =
      std::max(1, static_cast<int>(cpu.l1_bytes / 2) / (tuning.tile_strips * strip_unit_bytes));
  const int row_bytes = tuning.block_units * format.unit_weights * weight_bytes;
  tuning.block_rows = std::clamp(static_cast<int>(cpu.l2_bytes / 2) / row_bytes, 64, 256);
  tuning.block_strips = 16;

  tuning.streams = order == Order::panel ? 4 : order == Order::row_major ? 1 : 1024;
  tuning.prefetch_bytes = 1024;
  tuning.share_work = exact ? 1 << 16 : 1 << 18;
  return tuning;
}

}  // namespace qj
