#include "jit/lower/amx_kernel.hpp"

#include <algorithm>

#include "formats/arithmetic.hpp"
#include "jit/ir/builder.hpp"
#include "jit/lower/wide_kernel.hpp"

namespace qj {
namespace {

constexpr int kRowsInTile = 16;
constexpr int kTileRowBytes = 64;

// A half is the rows of x in one tile.
int halves_of(const Variant& variant) { return ceil_div(variant.rows, kRowsInTile); }
int bytes_of_depth(const DotPlan& plan) { return amx_depth(plan) * (plan.is_wide() ? 1 : 2); }

class AmxTile {
 public:
  AmxTile(Builder& builder, const DotPlan& plan, const Variant& variant)
      : builder_(builder), plan_(plan), variant_(variant) {}

  // Floats go on from the sums so far. Integers start anew, since each span has its own scales.
  void start() {
    for_products([&](int tile, int half, int strip) {
      if (plan_.is_wide()) return on_tile(Op::tile_zero, tile);
      on_tile(Op::tile_load, tile, sum_address(Pointer::sums, half * kRowsInTile, strip));
    });
  }

  // Each operand is loaded just before its first product.
  void add_trip() {
    for_products([&](int tile, int half, int strip) {
      if (strip == 0) {
        on_tile(Op::tile_load, kFirstTileOfX + half,
                {Pointer::activations, half * kRowsInTile * plan_.stretch_bytes},
                plan_.stretch_bytes);
      }
      if (half == 0) on_tile(Op::tile_load, kFirstTileOfW + strip, codes_of_w(strip));
      on_tile(plan_.is_wide() ? Op::tile_dot8_quads : Op::tile_dot_bfloats, tile);
    });
    // A wide span lies row by row, and bf16 trip by trip.
    builder_.advance(Pointer::activations,
                     bytes_of_depth(plan_) * (plan_.is_wide() ? 1 : variant_.rows));
    builder_.advance(Pointer::expanded, bytes_of_depth(plan_) * kPanelRows);
  }

  void finish() {
    const Pointer to = plan_.is_wide() ? Pointer::locals : Pointer::sums;
    for_products([&](int tile, int half, int strip) {
      on_tile(Op::tile_store, tile, sum_address(to, half * kRowsInTile, strip));
    });
    if (plan_.is_wide()) add_scaled_dots();
  }

 private:
  template <class Visit>
  void for_products(Visit visit) const {
    for (int half = 0; half < halves_of(variant_); ++half) {
      for (int strip = 0; strip < variant_.tile_strips; ++strip)
        visit(half * kAmxStrips + strip, half, strip);
    }
  }
  void on_tile(Op op, int tile, const Address& address = {}, int row_step = kTileRowBytes) {
    builder_.emit({.op = op, .immediate = tile, .address = address, .step = {.offset = row_step}});
  }
  Address sum_address(Pointer base, int row, int strip) const {
    return {base, (strip * variant_.rows + row) * kTileRowBytes};
  }
  Address codes_of_w(int strip) const {
    if (!plan_.is_wide()) return {Pointer::expanded, 0, strip};
    return {Pointer::expanded, strip * wide_strip_bytes(plan_) + kWideCodesOffset};
  }

  // With the roundings of the vector kernel, so that both give the same bits.
  void add_scaled_dots() {
    builder_.load(Op::rewind, {Pointer::activations});
    builder_.load(Op::rewind, {Pointer::expanded});
    for (int row = 0; row < variant_.rows; ++row) {
      const int tail = variant_.rows * plan_.stretch_bytes + row * plan_.tail_bytes;
      const Value x_scale = builder_.load(Op::broadcast, {Pointer::activations, tail});
      const Value seed = builder_.load(Op::broadcast, {Pointer::activations, tail + 4});
      for (int strip = 0; strip < variant_.tile_strips; ++strip) {
        builder_.allocate_local();
        const Value biased = builder_.load(Op::load, sum_address(Pointer::locals, row, strip));
        const Value scaled = builder_(
            Op::multiply_float, builder_(Op::int_to_float, builder_(Op::add32, seed, biased)),
            builder_.load(Op::load, {Pointer::expanded, strip * wide_strip_bytes(plan_)}));
        const Address sum = sum_address(Pointer::sums, row, strip);
        builder_.store(sum,
                       builder_.multiply_add(builder_.load(Op::load_state, sum), scaled, x_scale));
      }
    }
  }

  Builder& builder_;
  const DotPlan& plan_;
  const Variant& variant_;
};

}  // namespace

// It divides a span, so a last trip reads nothing but the zeros that pad x.
int amx_depth(const DotPlan& plan) {
  return plan.is_wide() ? largest_part(plan.stretch, kTileRowBytes) : plan.stretch;
}

AmxConfig amx_config(const DotPlan& plan, const Variant& variant) {
  AmxConfig config = {.palette = 1};
  const auto shape = [&](int tile, int rows, int row_bytes) {
    config.rows[tile] = static_cast<std::uint8_t>(rows);
    config.row_bytes[tile] = static_cast<std::uint16_t>(row_bytes);
  };
  for (int half = 0; half < halves_of(variant); ++half) {
    const int rows = std::min(kRowsInTile, variant.rows - half * kRowsInTile);
    shape(kFirstTileOfX + half, rows, bytes_of_depth(plan));
    for (int strip = 0; strip < variant.tile_strips; ++strip) {
      shape(kFirstTileOfW + strip, bytes_of_depth(plan) / 4, kTileRowBytes);
      shape(half * kAmxStrips + strip, rows, kTileRowBytes);
    }
  }
  return config;
}

Program plan_amx_tile(const Format& format, const DotPlan& plan, const Variant& variant) {
  Builder builder(plan.target);
  AmxTile tile(builder, plan, variant);
  const int prefetches =
      stretch_prefetches(format, plan, variant) * amx_depth(plan) / plan.loop_body();
  tile.start();
  builder.loop(kEachGroup);
  tile.add_trip();
  for (int line = 0; line < prefetches; ++line) {
    builder.emit({.op = Op::prefetch_listed,
                  .address = {Pointer::prefetch, 8 * line},
                  .step = {Pointer::weights}});
  }
  builder.advance(Pointer::prefetch, 8 * prefetches);
  builder.end_loop();
  tile.finish();
  return builder.finish();
}

}  // namespace qj
