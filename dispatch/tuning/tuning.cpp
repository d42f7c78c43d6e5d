#include "dispatch/tuning/tuning.hpp"

#include <algorithm>

namespace qj {
namespace {

// Name, member, legal range, candidates, batches to time them at, and flags. The tile's width goes
// with its height, which every order shares.
// clang-format off
const Knob kKnobs[] = {
    {"direct_unroll", &Tuning::direct_unroll, 1, 128, {1, 2, 4, 8, 16, 32}, {1, 4}},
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
};
// clang-format on

struct Tile {
  int rows;
  int strips;
  int l1_halves = 1;  // that an expanded column takes; more pay where L2 keeps up with the tile
};

// Up to how many rows a direct kernel wins. Expanding pays sooner where decoding is slow, or where
// it saves work in the products.
struct DirectRows {
  int integers;
  int exact;
  int wide_codes;
  int gathers;
};

struct TileDefaults {
  std::optional<Core> core;  // none for any
  Feature feature;
  DirectRows direct_rows;
  Tile integer_tile;  // the sums take what the operands leave of the registers
  Tile exact_tile;
};

// The first line that fits holds.
constexpr TileDefaults kTileDefaults[] = {
    {Core::zen4, kAvx512Vnni, {13, 13, 13, 8}, {4, 3}, {12, 2}},  // fewer sums gain a tenth there
    {Core::zen5, kAvx512Vnni, {16, 16, 13, 8}, {4, 3}, {4, 4, 4}},
    {Core::zen4, kAvx512, {13, 13, 13, 8}, {8, 2}, {12, 2}},
    {{}, kAvx512, {16, 16, 13, 8}, {8, 2}, {12, 2}},
    {{}, kAvx2, {10, 6, 8, 6}, {6, 1}, {6, 1}},
};

constexpr Tile kBfloatTile = {8, 3};

struct PanelReading {
  Core core;
  int streams;
  int prefetch_bytes;
};

// Other cores read kPrefetchStreams. So many cost Zen 4 up to a fifth of its bandwidth, and Zen 5
// up to half.
constexpr PanelReading kPanelReadings[] = {
    {Core::zen4, 2, 1024},
    {Core::zen5, 1, 8192},
};

// The interpreter takes the last line.
const TileDefaults& tile_defaults(Core core, Target target) {
  return *std::find_if(std::begin(kTileDefaults), std::end(kTileDefaults) - 1,
                       [&](const auto& line) {
                         return line.core.value_or(core) == core && target.has(line.feature);
                       });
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
    return {mode, rows, 0, std::max(1, direct_unroll / rows), streams == 1, one_row_stream != 0};
  }
  return {mode, static_cast<int>(std::min<std::uint64_t>(m, tile_rows)), tile_strips, tile_unroll};
}

std::span<const Knob> knobs() { return kKnobs; }

const Knob* find_knob(std::string_view name) {
  const Knob* found = std::ranges::find(kKnobs, name, &Knob::name);
  return found != std::end(kKnobs) ? found : nullptr;
}

Tuning default_tuning(const Format& format, Order order, Isa isa, Activations mode,
                      const Cpu& cpu) {
  const Target target = cpu.target(isa);
  const DotPlan direct(format, target, mode, false);
  const DotPlan batched(format, target, mode, true);
  const bool exact = direct.mode == Activations::f32;
  const bool wide = target.has(kAvx512);
  const bool wide_codes = direct.planes > 1;
  Tuning tuning;
  const bool gathers = std::ranges::any_of(format.fields, [](const Field& field) {
    return field.type == FieldType::table && !field.level_of.empty();
  });
  const auto& [core, feature, direct_rows, integer_tile, exact_tile] = tile_defaults(cpu.core, isa);
  tuning.direct_rows = gathers      ? direct_rows.gathers
                       : exact      ? direct_rows.exact
                       : wide_codes ? direct_rows.wide_codes
                                    : direct_rows.integers;
  if (direct.digits > 1) tuning.direct_rows /= direct.digits * direct.planes;
  // About a thousand instructions fit the cache of decoded ones. In place, a short trip would
  // spend more on passing words through memory.
  const int stretches = exact ? 1 : (gathers && !target.has(kAvx512Vbmi)) || wide_codes ? 2 : 8;
  tuning.direct_unroll =
      stretches * (wide ? 2 : 1) * (order == Order::panel ? 1 : 2) / direct.digits;
  const Tile& tile = has_integers(batched.mode)          ? integer_tile
                     : batched.mode == Activations::bf16 ? kBfloatTile
                                                         : exact_tile;
  tuning.tile_unroll = 1;
  tuning.tile_rows = tile.rows / batched.digits;
  tuning.tile_strips = tile.strips;

  const int weight_bytes = batched.mode == Activations::f32                     ? 4
                           : batched.mode == Activations::bf16 || batched.words ? 2
                                                                                : 1;
  const int strip_unit_bytes = kPanelRows * weight_bytes * format.unit_weights;
  const int l1_units =
      std::max(1, static_cast<int>(cpu.l1_bytes / 2) / (tuning.tile_strips * strip_unit_bytes));
  tuning.block_units = l1_units * tile.l1_halves;
  const int row_bytes = l1_units * format.unit_weights * weight_bytes * batched.digits;
  // The faster the tile, the more rows it takes to pay for reading wide weights again.
  const int most_rows = batched.mode == Activations::bf16 ? 512 : 256;
  tuning.block_rows = std::clamp(static_cast<int>(cpu.l2_bytes / 4) / row_bytes, 128, most_rows);
  tuning.block_strips = 16;

  // Input-major weights are prefetched a block of all those strips ahead, which must stay in L2.
  const int fitting = static_cast<int>(cpu.l2_bytes / 4) / (kPanelRows * format.unit_bytes);
  tuning.direct_strips = order == Order::input_major ? std::clamp(fitting, 4, 256) : 256;
  tuning.streams = order == Order::panel ? kPrefetchStreams : order == Order::row_major ? 1 : 1024;
  tuning.prefetch_bytes = std::max(256, 1024 - kPanelRows * format.unit_bytes);
  const auto* reading = std::ranges::find(kPanelReadings, cpu.core, &PanelReading::core);
  if (order == Order::panel && reading != std::end(kPanelReadings)) {
    tuning.streams = reading->streams;
    tuning.prefetch_bytes = reading->prefetch_bytes;
  }
  tuning.one_row_stream = order == Order::row_major && cpu.core == Core::zen5 ? 1 : 0;
  tuning.share_work = exact ? 1 << 15 : 1 << 16;
  return tile.l1_halves == 1 ? tuning : within_scratch_limit(tuning, format);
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
