#include "dispatch/tuning.hpp"

#include <algorithm>
#include <cstdlib>

namespace qj {

static int env(const char* name, int value) {
  const char* text = std::getenv(name);
  return text ? std::atoi(text) : value;
}

Tuning default_tuning(const Format& format, Order order, Isa isa, Activations mode,
                      const Cpu& cpu) {
  const bool exact = format.effective(mode) == Activations::f32;
  const bool wide = is_avx512(isa);
  Tuning tuning;
  tuning.direct_rows = env("DR", 4);
  // Two vectors wide; the sums take what the operands leave of the registers.
  tuning.tile_strips = env("TS", wide ? 2 : 1);
  tuning.tile_rows = env("TR", wide ? (exact ? 12 : 8) : (exact ? 6 : 4));

  const int weight_bytes = exact ? 4 : 1;
  const int strip_unit_bytes = kPanelRows * weight_bytes * format.unit_weights;
  tuning.block_units = std::max(
      1, env("L1", static_cast<int>(cpu.l1_bytes / 2)) / (tuning.tile_strips * strip_unit_bytes));
  const int row_bytes = tuning.block_units * format.unit_weights * weight_bytes;
  tuning.block_rows =
      env("BR", std::clamp(static_cast<int>(cpu.l2_bytes / 2) / row_bytes, 64, 256));
  tuning.block_strips = env("BS", 16);

  tuning.streams = env("ST", order == Order::panel ? 4 : order == Order::row_major ? 1 : 1024);
  tuning.prefetch_bytes = env("PF", 1024);
  tuning.share_work = exact ? 1 << 16 : 1 << 18;
  return tuning;
}

}  // namespace qj
