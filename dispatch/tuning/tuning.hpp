#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "dispatch/cpu/cpu.hpp"
#include "jit/lower/kernel_plan.hpp"

namespace qj {

inline constexpr int kMaxTileRows = 16;
inline constexpr int kMaxTileStrips = 4;

// How the loops around the kernels are cut. None of it changes a bit of an i8 result.
struct Tuning {
  // These two fix the layout of prepared activations, so they hold for every block order.
  int direct_rows = 0;  // up to this many activation rows, decode and multiply in one pass
  int tile_rows = 0;

  int tile_strips = 0;
  int tile_unroll = 0;   // stretches of 32 weights in one trip of a batched kernel's inner loop
  int block_units = 0;   // expanded at once, to stay in L1
  int block_rows = 0;    // of activations, multiplied by each expansion; they stay in L2
  int block_strips = 0;  // that share a block of activations; their sums stay in L2

  int direct_unroll = 0;  // as tile_unroll, for a direct kernel; it is divided by the rows
  int direct_strips = 0;  // that a direct kernel divides among its streams
  int streams = 0;        // distant strips that a direct kernel reads side by side
  int prefetch_bytes = 0;
  int one_row_stream = 0;  // unless 0, the next rows in place are prefetched in sequence

  int share_work = 0;  // the fewest multiplications worth a thread's while

  // The kernel for the whole tiles of a batch of `m` rows.
  Variant variant_for(Activations mode, std::uint64_t m) const;
  bool operator==(const Tuning&) const = default;
};

// A member of Tuning as profiles, the API and the search see it.
struct Knob {
  // The values are those of qj_knob_flag.
  enum Flag : unsigned { kEveryOrder = 1, kWithNext = 2, kThreading = 4 };

  const char* name;
  int Tuning::*member;
  int least;
  int most;
  std::initializer_list<std::int64_t> candidates;
  std::initializer_list<std::uint64_t> batches;  // that show its effect
  unsigned flags = 0;

  bool has(Flag flag) const { return (flags & flag) != 0; }
};

std::span<const Knob> knobs();
// Null if there is none of that name.
const Knob* find_knob(std::string_view name);

Tuning default_tuning(const Format& format, Order order, Isa isa, Activations mode, const Cpu& cpu);

// Lowers the block sizes until a thread's scratch memory stays under 2 MiB.
Tuning within_scratch_limit(Tuning tuning, const Format& format);

}  // namespace qj
