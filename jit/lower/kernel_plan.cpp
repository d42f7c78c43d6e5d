#include "jit/lower/kernel_plan.hpp"

#include <algorithm>

#include "formats/arithmetic.hpp"
#include "jit/ir/loop_roller.hpp"
#include "jit/lower/amx_kernel.hpp"
#include "jit/lower/factored_multiplier.hpp"
#include "jit/lower/multiplier.hpp"
#include "jit/lower/wide_kernel.hpp"

namespace qj {
namespace {

constexpr int kSlotBytes = 4 * kPanelRows;
constexpr int kExpandUnroll = 2;

int vectors_in_strip(Target target) { return kPanelRows / target.lanes(); }

// With nothing to share between two vectors but one row's broadcasts, rows in place are better
// taken a vector at a time: fewer of them are read at once, and their transposition fits the
// registers. Exact sums would change their last bits.
int rows_in_pass(Order order, Target target, const DotPlan& plan, const Variant& variant) {
  const bool splits = order == Order::row_major && variant.rows == 1 && has_integers(plan.mode);
  return splits ? target.lanes() : kPanelRows;
}

// The lines that one pass over a unit should ask for, alike in each of its trips.
std::vector<Instruction> prefetches(const Format& format, Order order, int pass_rows, int trips,
                                    const Variant& variant) {
  const bool in_sequence = order == Order::panel
                               ? variant.one_stream
                               : order == Order::row_major && variant.one_row_stream;
  // Each block of an input-major unit is a stream already.
  const bool by_block = order == Order::input_major && format.unit_blocks > 1;
  const int streams = in_sequence ? 1 : by_block ? format.unit_blocks : pass_rows / kRowsInStream;
  const int strides = order == Order::row_major ? kRowsInStream : 1;
  std::vector<Instruction> lines;
  const int trip_bytes = ceil_div(pass_rows * format.unit_bytes, streams * trips);
  for (int trip = 0; trip < trips; ++trip) {
    for (int offset = 0; offset < trip_bytes; offset += kLineBytes) {
      for (int stream = 0; stream < streams; ++stream) {
        lines.push_back(
            {.op = in_sequence ? Op::prefetch_near : Op::prefetch,
             .address = {Pointer::prefetch, trip * trip_bytes + offset, stream * strides}});
      }
    }
  }
  return lines;
}

class DecodedOperands : public OperandSource {
 public:
  DecodedOperands(Builder& builder, const Format& format, Order order, const DotPlan& plan,
                  int trip, const Variant& variant)
      : builder_(builder), format_(format), expands_(variant.rows == 0) {
    const int pass_rows = rows_in_pass(order, builder.target(), plan, variant);
    for (int row = 0; row < pass_rows; row += builder.target().lanes())
      decoders_.emplace_back(builder, format, order, plan, row);
    if (!expands_)
      lines_ = prefetches(format, order, pass_rows, format.unit_weights / trip, variant);
  }

  Values next(Operand operand, int weight) override {
    // Prefetches are spread over the unit, since a burst would fill the miss queue and stall.
    while (prefetched_ < lines_.size() &&
           prefetched_ * format_.unit_weights < lines_.size() * round_up(weight + 1, kQuad)) {
      builder_.emit(lines_[prefetched_++]);
    }
    Values values;
    for (OperandDecoder& decoder : decoders_) {
      values.push_back(decoder.decode(operand, weight));
      if (!expands_) continue;
      builder_.store({Pointer::expanded, expanded_bytes_}, values.back());
      expanded_bytes_ += builder_.target().vector_bytes();
    }
    return values;
  }

  std::span<OperandDecoder> decoders() { return decoders_; }
  int vectors() const { return static_cast<int>(decoders_.size()); }
  int expanded_bytes() const { return expanded_bytes_; }

 private:
  Builder& builder_;
  const Format& format_;
  bool expands_;
  std::vector<OperandDecoder> decoders_;
  std::vector<Instruction> lines_;
  std::size_t prefetched_ = 0;
  int expanded_bytes_ = 0;
};

// Reads operands back in the order in which they were expanded. Each strip has its own buffer.
class ExpandedOperands : public OperandSource {
 public:
  ExpandedOperands(Builder& builder, int strips, int stretch, int stretch_prefetches)
      : builder_(builder),
        strips_(strips),
        stretch_(stretch),
        stretch_prefetches_(stretch_prefetches) {}

  Values next(Operand operand, int weight) override {
    if (operand <= Operand::even_words &&
        prefetched_ < (weight / stretch_ + 1) * stretch_prefetches_) {
      builder_.emit({.op = Op::prefetch_listed,
                     .address = {Pointer::prefetch, 8 * prefetched_++},
                     .step = {Pointer::weights}});
    }
    Values values;
    for (int strip = 0; strip < strips_; ++strip) {
      for (int offset = 0; offset < kSlotBytes; offset += builder_.target().vector_bytes()) {
        values.push_back(builder_.load(Op::load, {Pointer::expanded, cursor_ + offset, strip}));
      }
    }
    cursor_ += kSlotBytes;
    return values;
  }

  // Emits the steps of its pointers past the operands taken so far.
  void advance() {
    builder_.advance(Pointer::expanded, cursor_);
    builder_.advance(Pointer::prefetch, 8 * prefetched_);
  }

 private:
  Builder& builder_;
  int strips_;
  int stretch_;
  int stretch_prefetches_;
  int cursor_ = 0;
  int prefetched_ = 0;
};

// The most stretches, up to `unroll`, that divide `weights` and fit or fill whole groups.
int trip_weights(const DotPlan& plan, int weights, int unroll) {
  int trip = std::min(unroll * plan.stretch, weights);
  while (weights % trip != 0 || (trip % plan.group != 0 && plan.group % trip != 0))
    trip -= plan.stretch;
  return trip;
}

// With no rows, this expands. Returns the bytes expanded for a unit.
int walk_weights(Builder& builder, const Format& format, Order order, const DotPlan& plan,
                 const Variant& variant) {
  const int trip = trip_weights(plan, format.unit_weights, variant.unroll);
  builder.loop(kEachUnit);
  builder.loop(kEachStrip);
  DecodedOperands source(builder, format, order, plan, trip, variant);
  if (plan.factoring) {
    multiply_factored(builder, format, plan, source, source.decoders(), variant.rows, trip);
  } else {
    Multiplier(builder, format, plan, source, source.vectors(), variant.rows, trip)
        .multiply(format.unit_weights);
  }
  builder.end_loop();
  builder.end_loop();
  return source.expanded_bytes();
}

}  // namespace

Program plan_tile(const Format& format, Target target, const Variant& variant) {
  const DotPlan plan(format, target, variant.mode, true);
  if (variant.amx) return plan_amx_tile(format, plan, variant);
  if (plan.is_wide()) return plan_wide_tile(format, plan, variant);
  Builder builder(target);
  ExpandedOperands source(builder, variant.tile_strips, plan.stretch,
                          stretch_prefetches(format, plan, variant));
  Multiplier multiplier(builder, format, plan, source,
                        variant.tile_strips * vectors_in_strip(target), variant.rows,
                        trip_weights(plan, plan.group, variant.unroll));
  multiplier.hold_sums();
  // All groups are alike once expanded, so the caller counts groups as units.
  builder.loop(kEachGroup);
  multiplier.multiply(plan.group);
  builder.advance(Pointer::activations, variant.rows * plan.group_bytes());
  source.advance();
  builder.end_loop();
  multiplier.store_held_sums();
  return roll_loops(builder.finish());
}

int stretch_prefetches(const Format& format, const DotPlan& plan, const Variant& variant) {
  const int bytes =
      variant.tile_strips * kPanelRows * format.unit_bytes * plan.loop_body() / format.unit_weights;
  const int tiles = plan.is_wide() && !variant.amx ? 8 : 2;
  return std::clamp(ceil_div(bytes, tiles * kLineBytes), 1, plan.loop_body() / kQuad);
}

KernelPlan plan_kernel(const Format& format, Order order, Target target, const Variant& variant) {
  const DotPlan plan(format, target, variant.mode, variant.batched());
  Builder builder(target);
  if (!variant.batched()) {
    walk_weights(builder, format, order, plan, variant);
    return {.multiply = roll_loops(builder.finish()),
            .pass_rows = rows_in_pass(order, target, plan, variant)};
  }
  if (plan.is_wide()) {
    return {plan_wide_expansion(format, order, plan), plan_tile(format, target, variant),
            kSlotBytes * format.unit_weights};
  }
  const int expanded =
      walk_weights(builder, format, order, plan, {.rows = 0, .unroll = kExpandUnroll});
  return {roll_loops(builder.finish()), plan_tile(format, target, variant), expanded};
}

}  // namespace qj
