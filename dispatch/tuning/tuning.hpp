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
inline constexpr int kNoBatch = 1 << 30;  // as amx_rows, it keeps the tiles from serving
inline constexpr int kShortestAttentionTile = 32;

// How attention is cut, over keys of one format. A row is one head of one token.
struct AttentionTuning {
  int attention_score_rows = 0;    // up to this many exact rows, K is not transposed
  int attention_direct_rows = 0;   // that one pass over the packed V serves
  int attention_tile = 0;          // the most positions in a tile
  int attention_tile_kib = 0;      // of all heads; with the next tile, it stays in L2
  int attention_expanded_kib = 0;  // of one head's V, where many rows share its expansion
  int attention_block_kib = 0;     // of a block's queries, sums, scores and weights, to stay in L2
  int attention_band = 0;          // the fewest positions that get a band of their own
  int attention_share_work = 0;    // the fewest multiplications worth a thread's while
  int attention_word_rows = 0;     // the fewest rows that attend in words, where the mode allows it
  int attention_winograd = 0;      // unless 0, words are multiplied in that form

  bool operator==(const AttentionTuning&) const = default;
};

// How the loops around the kernels are cut. None of it changes a bit of an i8 product.
struct Tuning : AttentionTuning {
  // These two fix the layout of prepared activations, so they hold for every block order.
  int direct_rows = 0;  // up to this many activation rows, decode and multiply in one pass
  int tile_rows = 0;

  int tile_strips = 0;
  int tile_unroll = 0;   // stretches of 32 weights in one trip of a batched kernel's inner loop
  int block_units = 0;   // expanded at once, to stay in L1
  int block_rows = 0;    // of activations, multiplied by each expansion; they stay in L2
  int block_strips = 0;  // that share a block of activations; their sums stay in L2

  int direct_unroll = 0;   // as tile_unroll, for a direct kernel; it is divided by the rows
  int one_row_unroll = 0;  // unless 0, it takes the place of that for one row
  int direct_strips = 0;   // that a direct kernel divides among its streams
  int streams = 0;         // distant strips that a direct kernel reads side by side
  int prefetch_bytes = 0;
  int one_row_stream = 0;  // unless 0, the next rows in place are prefetched in sequence

  int share_work = 0;  // the fewest multiplications worth a thread's while

  int amx_rows = 0;  // the fewest that AMX's tiles serve; 0 leaves it to a race
  bool amx = false;  // no knob; see on_amx

  // The kernel for the whole tiles of a batch of `m` rows.
  Variant variant_for(Activations mode, std::uint64_t m) const;
  bool operator==(const Tuning&) const = default;
};

// A member of Tuning as profiles, the API and the search see it.
struct Knob {
  // The values are those of qj_knob_flag.
  enum Flag : unsigned {
    kEveryOrder = 1,
    kWithNext = 2,
    kThreading = 4,
    kAttention = 8,
    kAmxOnly = 16
  };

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

// The same loops around the kernels for AMX's tiles.
Tuning on_amx(Tuning tuning, const Format& format);

// The sums of attention that stay in registers while it runs through an expanded V.
struct MixTile {
  int rows;
  int columns;
};

// The one that pads rows of this width least.
MixTile mix_tile(const Cpu& cpu, Isa isa, int width);

// Lowers the block sizes until a thread's scratch memory stays under 2 MiB.
Tuning within_scratch_limit(Tuning tuning, const Format& format);

}  // namespace qj
