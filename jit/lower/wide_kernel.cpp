#include "jit/lower/wide_kernel.hpp"

#include <numeric>

#include "jit/ir/loop_roller.hpp"
#include "jit/lower/multiplier.hpp"

namespace qj {
namespace {

constexpr int kVectorOfStrip = 4 * kPanelRows;  // in bytes

// As add_and_subtract does it, but depth first, which keeps fewer values alive. It calls
// take(index, value) as soon as a result is known.
void rotate(Builder& builder, OperandDecoder& decoder, int first, int count,
            const std::function<void(int, Value)>& take) {
  if (count == 1) return take(0, decoder.decode(Operand::weight, first));
  const int half = count / 2;
  Values low(half);
  rotate(builder, decoder, first, half, [&](int i, Value value) { low[i] = value; });
  rotate(builder, decoder, first + half, half, [&](int i, Value high) {
    take(i, builder(Op::add_float, low[i], high));
    take(i + half, builder(Op::subtract_float, low[i], high));
  });
}

// Compared as integers, magnitudes keep their order and a NaN is the largest.
void expand_vector(Builder& builder, OperandDecoder& decoder, const DotPlan& plan, int first_row,
                   int first_weight) {
  const Address of_rows = {Pointer::sums, 4 * first_row};
  Value largest = builder.load(Op::load_state, of_rows);
  rotate(builder, decoder, first_weight, plan.rotation, [&](int i, Value value) {
    builder.store({Pointer::expanded, (first_weight + i) * kVectorOfStrip + 4 * first_row}, value);
    largest = builder(Op::max32, largest, builder(Op::bit_and, value, builder.splat(INT32_MAX)));
  });
  builder.store(of_rows, largest);
}

class WideTile {
 public:
  WideTile(Builder& builder, const DotPlan& plan, const Variant& variant)
      : builder_(builder),
        plan_(plan),
        rows_(variant.rows),
        vectors_(variant.tile_strips * kPanelRows / builder.target().lanes()),
        // The operands need the other registers.
        held_(std::min(rows_ * vectors_, builder.target().registers() - kSpareRegisters)) {
    builder.reserve_totals(held_);
    for (int i = held_; i < rows_ * vectors_; ++i) locals_.push_back(builder.allocate_local());
  }

  void start() {
    for_outputs([&](int i, int row, int vector) {
      const Value seed = tail(row, 4);
      set_dot(
          i, plan_.winograd ? builder_(Op::add32, seed, of_strip(vector, kWideSeedsOffset)) : seed);
    });
  }

  // Their codes are one vector, or two: the planes of one quad, or two quads.
  void add_quads(int first) {
    const int quad_step = plan_.quads_at_once - 1;
    const int plane_step = plan_.planes - 1;
    for (int part = 0; part <= (plan_.winograd ? 0 : plane_step); ++part) {
      for_outputs([&](int i, int row, int vector) {
        const auto w = [&](int j) {
          return codes_of_w(vector, first + j * quad_step, j * plane_step);
        };
        const auto x = [&](int j) {
          return codes_of_x(row, first + j * quad_step, j * plane_step);
        };
        if (plan_.winograd) {
          const Op add = plan_.words ? Op::add16 : Op::add8;
          const Value biased = builder_(add, w(1), x(0));
          add_to_dot(i, biased, builder_(add, w(0), x(1)), plan_.words);
        } else if (plan_.quads_at_once == 2) {
          const Value pairs = builder_(Op::dot8_pairs, w(0), x(0));
          add_to_dot(i, builder_(Op::add16, pairs, builder_(Op::dot8_pairs, w(1), x(1))),
                     builder_.splat16(1), true);
        } else {
          add_to_dot(i, w(part), x(part), plan_.words);
        }
      });
    }
  }

  void finish() {
    for_outputs([&](int i, int row, int vector) {
      const int column = vector * builder_.target().lanes();
      const Address sum = {Pointer::sums, 4 * ((column / kPanelRows * rows_ + row) * kPanelRows +
                                               column % kPanelRows)};
      const Value scaled =
          builder_(Op::multiply_float, builder_(Op::int_to_float, dot(i)), of_strip(vector, 0));
      builder_.store(
          sum, builder_.multiply_add(builder_.load(Op::load_state, sum), scaled, tail(row, 0)));
    });
  }

 private:
  static constexpr int kSpareRegisters = 4;

  template <class Visit>
  void for_outputs(Visit visit) const {
    for (int i = 0; i < rows_ * vectors_; ++i) visit(i, i / vectors_, i % vectors_);
  }
  Value codes_of_x(int row, int quad, int plane) {
    return builder_.load(
        Op::broadcast,
        {Pointer::activations, row * plan_.stretch_bytes + plane * plan_.stretch + kQuad * quad});
  }
  Value codes_of_w(int vector, int quad, int plane) {
    return of_strip(vector, kWideCodesOffset + (quad * plan_.planes + plane) * kVectorOfStrip);
  }
  Value tail(int row, int offset) {
    return builder_.load(
        Op::broadcast,
        {Pointer::activations, rows_ * plan_.stretch_bytes + row * plan_.tail_bytes + offset});
  }
  Value of_strip(int vector, int offset) {
    const int column = vector * builder_.target().lanes();
    return builder_.load(
        Op::load, {Pointer::expanded, column / kPanelRows * wide_strip_bytes(plan_) + offset +
                                          4 * (column % kPanelRows)});
  }

  Value dot(int i) {
    return i < held_ ? builder_.on_total(Op::total, i)
                     : builder_.load(Op::load_state, locals_[i - held_]);
  }
  void set_dot(int i, Value value) {
    if (i >= held_) return builder_.store(locals_[i - held_], value);
    builder_.on_total(Op::set_total, i, value);
  }
  void add_to_dot(int i, Value w, Value x, bool words) {
    if (i >= held_) {
      set_dot(i, words ? builder_.add_pair_products(dot(i), w, x)
                       : builder_(Op::dot8_quads, dot(i), w, x));
    } else if (!builder_.target().has_vnni()) {
      builder_.on_total(Op::add_to_total32, i, builder_(Op::dot16_pairs, w, x));
    } else {
      builder_.on_total(words ? Op::dot16_to_total : Op::dot8_quads_to_total, i, w, x);
    }
  }

  Builder& builder_;
  const DotPlan& plan_;
  int rows_;
  int vectors_;
  int held_;                     // sums in totals
  std::vector<Address> locals_;  // for the rest
};

}  // namespace

Program plan_wide_expansion(const Format& format, Order order, const DotPlan& plan) {
  Builder builder(plan.target);
  builder.loop(kEachUnit);
  const int trip = std::gcd(format.unit_weights, 2 * plan.rotation);
  for (int row = 0; row < kPanelRows; row += plan.target.lanes()) {
    OperandDecoder decoder(builder, format, order, plan, row);
    builder.repeat(format.unit_weights / trip, [&](int index) {
      for (int weight = index * trip; weight < (index + 1) * trip; weight += plan.rotation)
        expand_vector(builder, decoder, plan, row, weight);
    });
  }
  builder.end_loop();
  return roll_loops(builder.finish());
}

Program plan_wide_tile(const Format& format, const DotPlan& plan, const Variant& variant) {
  Builder builder(plan.target);
  WideTile tile(builder, plan, variant);
  const int prefetches = stretch_prefetches(format, plan, variant);
  tile.start();
  builder.loop(kEachGroup);
  for (int quad = 0; quad < plan.run / kQuad; ++quad) {
    if (quad < prefetches) {
      builder.emit({.op = Op::prefetch_listed,
                    .address = {Pointer::prefetch, 8 * quad},
                    .step = {Pointer::weights}});
    }
    if (quad % plan.quads_at_once == 0) tile.add_quads(quad);
  }
  builder.advance(Pointer::activations, plan.run);
  builder.advance(Pointer::expanded, plan.planes * plan.run * kPanelRows);
  builder.advance(Pointer::prefetch, 8 * prefetches);
  builder.end_loop();
  builder.load(Op::rewind, {Pointer::activations});
  builder.load(Op::rewind, {Pointer::expanded});
  tile.finish();
  return builder.finish();
}

}  // namespace qj
