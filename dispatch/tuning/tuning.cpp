#include "dispatch/tuning/tuning.hpp"

#include <algorithm>

#include "formats/arithmetic.hpp"
#include "jit/lower/amx_kernel.hpp"

namespace qj {
namespace {

// A cache is always row-major, and its knobs' batches count tokens.
constexpr unsigned kOfCache = Knob::kAttention | Knob::kEveryOrder;

// Name, member, legal range, candidates, batches to time them at, and flags. The tile's width goes
// with its height, which every order shares.
// clang-format off
const Knob kKnobs[] = {
    {"direct_unroll", &Tuning::direct_unroll, 1, 128, {1, 2, 4, 8, 16, 32}, {1, 4}},
    {"one_row_unroll", &Tuning::one_row_unroll, 0, 128, {0, 1, 2, 4}, {1}},
    {"direct_strips", &Tuning::direct_strips, 1, 1024, {16, 32, 64, 128, 256, 512}, {1}},
    {"streams", &Tuning::streams, 1, 1024, {1, 2, 4, 8, 16, 1024}, {1}, Knob::kWithNext},
    {"prefetch_bytes", &Tuning::prefetch_bytes, 0, 1 << 16, {0, 256, 512, 1024, 2048, 4096, 8192}, {1}},
    {"one_row_stream", &Tuning::one_row_stream, 0, 1, {0, 1}, {1}},
    {"tile_rows", &Tuning::tile_rows, 1, kMaxTileRows, {2, 3, 4, 5, 6, 8, 12, 14}, {32, 240}, Knob::kEveryOrder | Knob::kWithNext},
    {"tile_strips", &Tuning::tile_strips, 1, kMaxTileStrips, {1, 2, 3, 4}, {32, 240}, Knob::kEveryOrder},
    {"tile_unroll", &Tuning::tile_unroll, 1, 8, {1, 2, 4, 8}, {32, 240}},
    {"block_units", &Tuning::block_units, 1, 256, {1, 2, 4, 8, 16, 32, 64}, {32, 240}},
    {"block_rows", &Tuning::block_rows, 1, 1024, {64, 128, 256, 512}, {512}},
    {"block_strips", &Tuning::block_strips, 1, 256, {4, 8, 16, 32, 64}, {240}},
    {"direct_rows", &Tuning::direct_rows, 1, kMaxTileRows, {1, 2, 4, 6, 8, 12, 16}, {2, 4, 6, 8, 12, 16}, Knob::kEveryOrder},
    {"share_work", &Tuning::share_work, 1, 1 << 30, {1 << 14, 1 << 16, 1 << 18, 1 << 20}, {1}, Knob::kThreading},
    {"attention_score_rows", &Tuning::attention_score_rows, 0, 8, {0, 2, 4, 8}, {1, 2}, kOfCache},
    {"attention_direct_rows", &Tuning::attention_direct_rows, 1, 8, {2, 4, 6, 8}, {1, 4}, kOfCache},
    {"attention_tile", &Tuning::attention_tile, kShortestAttentionTile, 256, {32, 64, 128, 256}, {1, 64}, kOfCache},
    {"attention_tile_kib", &Tuning::attention_tile_kib, 1, 4096, {80, 160, 320, 640, 1280}, {1, 4}, kOfCache},
    {"attention_expanded_kib", &Tuning::attention_expanded_kib, 1, 256, {16, 32, 128}, {64}, kOfCache},
    {"attention_block_kib", &Tuning::attention_block_kib, 1, 640, {160, 256, 384, 640}, {64}, kOfCache},
    {"attention_band", &Tuning::attention_band, 32, 1 << 16, {128, 256, 512, 1024}, {1}, kOfCache | Knob::kThreading},
    {"attention_share_work", &Tuning::attention_share_work, 1, 1 << 30, {1 << 14, 1 << 16, 1 << 18, 1 << 20}, {1}, kOfCache | Knob::kThreading},
    {"attention_word_rows", &Tuning::attention_word_rows, 1, 1 << 30, {8, 12, 16, 24, 32}, {2, 3, 4, 6}, kOfCache},
    {"attention_winograd", &Tuning::attention_winograd, 0, 1, {0, 1}, {64}, kOfCache},
    {"amx_rows", &Tuning::amx_rows, 0, kNoBatch, {1, 32, 64, 128, 256, kNoBatch}, {24, 48, 96, 192, 512}, Knob::kEveryOrder | Knob::kAmxOnly},
};
// clang-format on

// Up to how many rows a direct kernel wins. Expanding pays sooner where decoding is slow, or where
// it saves work in the products.
struct DirectRows {
  int integers;
  int exact;
  int wide_codes;
  int gathers;
};

// Its sums take what the operands leave of the registers. On Zen, fewer integer sums gain a tenth.
struct Tile {
  int rows;
  int strips;
  int l1_halves = 1;  // that an expanded column takes; more pay where L2 keeps up with the tile
};

// Four streams cost Zen 4 up to a fifth of its bandwidth, and Zen 5 up to half.
struct Reading {
  int panel_streams;
  int prefetch_bytes;  // 0 for as many as the unit leaves of 1 KiB
  int one_row_stream;
  int one_row_unroll;  // for panels, which some cores stream faster in a short loop
};

struct CoreSizes {
  Core core;  // Core::other stands for any
  Isa least_isa;
  DirectRows direct_rows;
  Tile integer_tile;
  Tile exact_tile;
  Tile bf16_tile;
  Tile w8a8_tile;
  Tile paired_tile;  // for the wide kernels that hold two vectors of W and of x
  Reading reading;
  AttentionTuning attention;
  std::span<const MixTile> mix_tiles;  // the first of equally fitting ones holds
};

constexpr MixTile kWideMixes[] = {{6, 64}, {8, 48}, {4, 80}, {12, 32}};
constexpr MixTile kNarrowMixes[] = {{6, 16}};

// The first line that fits holds.
// clang-format off
constexpr CoreSizes kCores[] = {
    //                              direct rows      integers exact     bf16    w8a8    paired  reading          attention
    {Core::zen5,  Isa::avx512_vnni, {16, 16, 13, 8}, {4, 3}, {4, 4, 4}, {8, 3}, {6, 4}, {6, 3}, {1, 8192, 1, 1}, {8, 8, 128, 160, 128, 384, 256, 1 << 16, 12, 1}, kWideMixes},
    {Core::zen5,  Isa::avx512,      {16, 16, 13, 8}, {8, 2}, {12, 2},   {8, 3}, {6, 4}, {6, 3}, {1, 8192, 1, 0}, {8, 8, 128, 160, 128, 384, 256, 1 << 16, 12, 1}, kWideMixes},
    {Core::zen5,  Isa::scalar,      {10,  6,  8, 6}, {6, 1}, {6, 1},    {8, 3}, {6, 1}, {4, 1}, {1, 8192, 1, 0}, {8, 4, 128, 160, 128, 384, 256, 1 << 16,  7, 1}, kNarrowMixes},
    {Core::zen4,  Isa::avx512_vnni, {13, 13, 13, 8}, {4, 3}, {12, 2},   {8, 3}, {6, 4}, {6, 3}, {2, 1024, 0, 0}, {8, 8, 128, 320, 128, 384, 256, 1 << 16, 12, 0}, kWideMixes},
    {Core::zen4,  Isa::avx512,      {13, 13, 13, 8}, {8, 2}, {12, 2},   {8, 3}, {6, 4}, {6, 3}, {2, 1024, 0, 0}, {8, 8, 128, 320, 128, 384, 256, 1 << 16, 12, 0}, kWideMixes},
    {Core::zen4,  Isa::scalar,      {10,  6,  8, 6}, {6, 1}, {6, 1},    {8, 3}, {6, 1}, {4, 1}, {2, 1024, 0, 0}, {8, 4, 128, 320, 128, 384, 256, 1 << 16,  7, 0}, kNarrowMixes},
    {Core::other, Isa::avx512,      {16, 16, 13, 8}, {8, 2}, {12, 2},   {8, 3}, {6, 4}, {6, 3}, {4,    0, 0, 0}, {8, 8, 128, 320, 128, 384, 256, 1 << 16, 12, 0}, kWideMixes},
    {Core::other, Isa::scalar,      {10,  6,  8, 6}, {6, 1}, {6, 1},    {8, 3}, {6, 1}, {4, 1}, {4,    0, 0, 0}, {8, 4, 128, 320, 128, 384, 256, 1 << 16,  7, 0}, kNarrowMixes},
};
// clang-format on

const CoreSizes& sizes_of(Core core, Target target) {
  return *std::ranges::find_if(kCores, [&](const CoreSizes& line) {
    return (line.core == core || line.core == Core::other) && target.includes(line.least_isa);
  });
}

// The rest follows from that line, the format and the sizes of the caches.

void size_direct_kernel(Tuning& tuning, const CoreSizes& sizes, const Format& format, Order order,
                        Target target, const DotPlan& plan) {
  const bool exact = plan.mode == Activations::f32;
  const bool wide_codes = plan.planes > 1;
  const bool gathers = std::ranges::any_of(format.fields, [](const Field& field) {
    return field.type == FieldType::table && !field.level_of.empty();
  });
  tuning.direct_rows = sizes.direct_rows.integers;
  if (wide_codes) tuning.direct_rows = sizes.direct_rows.wide_codes;
  if (exact) tuning.direct_rows = sizes.direct_rows.exact;
  if (gathers) tuning.direct_rows = sizes.direct_rows.gathers;
  if (plan.digits > 1) tuning.direct_rows /= plan.digits * plan.planes;

  // About a thousand instructions fit the cache of decoded ones.
  int stretches = 8;
  if (wide_codes || (gathers && !target.has(kAvx512Vbmi))) stretches = 2;
  if (exact) stretches = 1;
  if (target.has(kAvx512)) stretches *= 2;
  // In place, a short trip would spend more on passing words through memory.
  if (order != Order::panel) stretches *= 2;
  tuning.direct_unroll = stretches / plan.digits;
  if (order == Order::panel && !gathers && !exact)
    tuning.one_row_unroll = sizes.reading.one_row_unroll;
  tuning.share_work = exact ? 1 << 15 : 1 << 16;
}

void size_reading(Tuning& tuning, const Reading& reading, const Format& format, Order order,
                  const Cpu& cpu) {
  const int strip_unit_bytes = kPanelRows * format.unit_bytes;
  tuning.direct_strips = 256;
  tuning.prefetch_bytes = std::max(256, 1024 - strip_unit_bytes);
  if (order == Order::panel) {
    tuning.streams = reading.panel_streams;
    if (reading.prefetch_bytes != 0) tuning.prefetch_bytes = reading.prefetch_bytes;
  } else if (order == Order::row_major) {
    tuning.streams = 1;
    tuning.one_row_stream = reading.one_row_stream;
  } else {
    // Input-major weights are prefetched a block of all those strips ahead, which must stay in L2.
    tuning.streams = 1024;
    tuning.direct_strips =
        std::clamp(static_cast<int>(cpu.l2_bytes / 4) / strip_unit_bytes, 4, 256);
  }
}

// Its block of units is a span. x and the sums share L2.
void size_wide_kernel(Tuning& tuning, const Tile& tile, const Cpu& cpu) {
  tuning.tile_unroll = tuning.block_units = 1;
  tuning.tile_rows = tile.rows;
  tuning.tile_strips = tile.strips;
  tuning.block_rows = cpu.l2_bytes >= 1 << 20 ? 512 : 256;
  tuning.block_strips = round_up(8, tile.strips);
}

void size_batched_kernel(Tuning& tuning, const CoreSizes& sizes, const Format& format,
                         const DotPlan& plan, const Cpu& cpu) {
  if (plan.is_wide())
    return size_wide_kernel(
        tuning, plan.winograd || plan.quads_at_once == 2 ? sizes.paired_tile : sizes.w8a8_tile,
        cpu);
  Tile tile = sizes.exact_tile;
  int weight_bytes = 4;  // once expanded
  int most_rows = 256;
  if (has_integers(plan.mode)) {
    tile = sizes.integer_tile;
    weight_bytes = plan.words ? 2 : 1;
  } else if (plan.mode == Activations::bf16) {
    tile = sizes.bf16_tile;
    weight_bytes = 2;
    most_rows = 512;  // the faster the tile, the more it takes to pay for reading weights again
  }
  tuning.tile_unroll = 1;
  tuning.tile_rows = tile.rows / plan.digits;
  tuning.tile_strips = tile.strips;

  // Expanded weights take half of L1, and the activations that meet them a quarter of L2.
  const int unit_bytes = weight_bytes * format.unit_weights;
  const int l1_units =
      std::max(1, static_cast<int>(cpu.l1_bytes / 2) / (tile.strips * kPanelRows * unit_bytes));
  const int row_bytes = l1_units * unit_bytes * plan.digits;
  tuning.block_units = l1_units * tile.l1_halves;
  tuning.block_rows = std::clamp(static_cast<int>(cpu.l2_bytes / 4) / row_bytes, 128, most_rows);
  tuning.block_strips = 16;
  if (tile.l1_halves != 1) tuning = within_scratch_limit(tuning, format);
}

// What these two leave of 2 MiB holds the staged weights of the largest descriptor.
constexpr int kMostSumBytes = 1 << 20;
constexpr int kMostExpandedBytes = 384 << 10;
// A quad expands to at most four floats, or to its codes and four factors.
constexpr int kMostExpandedBytesPerWeight = 5;

}  // namespace

Variant Tuning::variant_for(Activations mode, std::uint64_t m) const {
  if (m <= direct_rows) {
    const int rows = std::max(1, static_cast<int>(m));
    const int unroll = rows == 1 && one_row_unroll != 0 ? one_row_unroll : direct_unroll / rows;
    return {mode, rows, 0, std::max(1, unroll), streams == 1, one_row_stream != 0};
  }
  const auto rows = static_cast<int>(std::min<std::uint64_t>(m, tile_rows));
  return {
      .mode = mode, .rows = rows, .tile_strips = tile_strips, .unroll = tile_unroll, .amx = amx};
}

std::span<const Knob> knobs() { return kKnobs; }

const Knob* find_knob(std::string_view name) {
  const Knob* found = std::ranges::find(kKnobs, name, &Knob::name);
  return found != std::end(kKnobs) ? found : nullptr;
}

Tuning default_tuning(const Format& format, Order order, Isa isa, Activations mode,
                      const Cpu& cpu) {
  const Target target = cpu.target(isa);
  const CoreSizes& sizes = sizes_of(cpu.core, isa);
  Tuning tuning{sizes.attention};
  // Where the scores are products of bytes already, words gain less.
  if (format.integer_form) tuning.attention_word_rows *= 2;
  size_direct_kernel(tuning, sizes, format, order, target, DotPlan(format, target, mode, false));
  size_reading(tuning, sizes.reading, format, order, cpu);
  size_batched_kernel(tuning, sizes, format, DotPlan(format, target, mode, true), cpu);
  return tuning;
}

Tuning on_amx(Tuning tuning, const Format& format) {
  tuning.amx = true;
  // A column takes as much of L1 as before.
  tuning.block_units = std::max(1, tuning.block_units * tuning.tile_strips / kAmxStrips);
  tuning.tile_rows = kAmxRows;
  tuning.tile_strips = kAmxStrips;
  return within_scratch_limit(tuning, format);
}

MixTile mix_tile(const Cpu& cpu, Isa isa, int width) {
  return std::ranges::min(sizes_of(cpu.core, isa).mix_tiles, {},
                          [&](const MixTile& tile) { return round_up(width, tile.columns); });
}

Tuning within_scratch_limit(Tuning tuning, const Format& format) {
  const auto lower = [](int& value, int most) { value = std::min(value, std::max(1, most)); };
  const int expanded_units =
      kMostExpandedBytes / (kPanelRows * kMostExpandedBytesPerWeight * format.unit_weights);
  lower(tuning.tile_strips, expanded_units);
  lower(tuning.block_units, expanded_units / tuning.tile_strips);
  // Blocks are rounded up to whole tiles.
  const int strip_sum_bytes = 4 * kPanelRows * (tuning.block_rows + tuning.tile_rows);
  lower(tuning.block_strips, kMostSumBytes / strip_sum_bytes - tuning.tile_strips);
  return tuning;
}

}  // namespace qj
