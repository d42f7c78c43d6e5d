#include "jit/lower/computed_codes.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

using Steps = std::span<const IntegerStep>;
using StepType = IntegerStep::Kind;

// The bytes of each lane, summed and multiplied by `factor`.
Value byte_sum(Builder& builder, Value bytes, int factor) {
  const Value pairs = builder(Op::dot8_pairs, bytes, builder.splat8(1));
  return builder(Op::dot16_pairs, pairs, builder.splat16(factor));
}

Value emit_step(Builder& builder, StepType kind, Value x, Value operand) {
  switch (kind) {
    case StepType::add: return builder(Op::add32, x, operand);
    case StepType::multiply: return builder(Op::multiply32, x, operand);
    case StepType::mask: return builder(Op::bit_and, x, operand);
    case StepType::shift_right: return builder(Op::shift_right_each, x, operand);
    case StepType::xor_shifted:
      return builder(Op::bit_xor, x, builder(Op::shift_left_each, x, operand));
    case StepType::sum_bytes: return byte_sum(builder, builder(Op::bit_and, x, operand), 1);
    default: return builder(Op::absolute32, builder(Op::subtract32, x, operand));
  }
}

class QuadComputer {
 public:
  QuadComputer(Builder& builder, const Field& field, const std::array<EntryPlace, kQuad>& places,
               const Wiring& wiring)
      : builder_(builder), width_(field.width), places_(places), wiring_(wiring) {}

  Value quad(Steps steps, int shift) {
    const Steps earlier = steps.first(steps.size() - 1);
    const IntegerStep& last = steps.back();
    const bool fits_bytes = result_bound(steps, width_) <= INT8_MAX;
    if (last.kind == StepType::distance && fits_bytes && ends_with(earlier, StepType::sum_bytes)) {
      std::uint32_t centres = 0;
      for (int byte = 0; byte < kQuad; ++byte) centres |= operand(last, byte) << 8 * byte;
      const Value offsets = builder_(Op::subtract8, summed(earlier), builder_.splat(centres));
      return builder_.shift(Op::shift_left32, builder_(Op::absolute8, offsets), shift);
    }
    if (last.kind == StepType::sum_bytes)
      return builder_.shift(Op::shift_left32, summed(steps), shift);
    return selected(steps, shift);
  }

 private:
  static bool ends_with(Steps steps, StepType kind) {
    return !steps.empty() && steps.back().kind == kind;
  }
  std::uint32_t operand(const IntegerStep& step, int byte) const {
    return step.operand(places_[byte].column);
  }

  Value result(Steps steps, int byte) {
    std::vector<Wire> wires;
    wiring_(places_[byte], 0, wires);
    return emit_steps(builder_, steps, route_bits(builder_, wires), {&places_[byte].column, 1});
  }

  // Each sum fits a byte, and is made where it belongs.
  Value summed(Steps steps) {
    const auto bytes = [&](int byte) {
      const Value word = result(steps.first(steps.size() - 1), byte);
      return builder_(Op::bit_and, word, builder_.splat(operand(steps.back(), byte)));
    };
    if (builder_.target().has_vnni()) {
      Value sums = builder_.splat(0);
      for (int byte = kQuad - 1; byte >= 0; --byte) {
        sums = builder_(Op::dot8_quads, sums, bytes(byte), builder_.splat8(1));
        sums = builder_.shift(Op::shift_left32, sums, byte != 0 ? 8 : 0);
      }
      return sums;
    }
    const auto pair = [&](int first) {
      const Value low = byte_sum(builder_, bytes(first), 1);
      return builder_(Op::bit_or, low, byte_sum(builder_, bytes(first + 1), 1 << 8));
    };
    const Value low = pair(0);
    return builder_(Op::bit_or, low, builder_.shift(Op::shift_left32, pair(2), 16));
  }

  // Steps that only mix the bits of half a lane serve two cells at once.
  LaneBit mixed(Steps steps, int byte) {
    const auto is_mixing = [](const IntegerStep& step) {
      return step.kind == StepType::xor_shifted && step.operands.size() == 1;
    };
    const auto bits = static_cast<int>(std::bit_width(result_bound(steps, width_)));
    if (bits > 16 || !std::ranges::all_of(steps, is_mixing)) return {result(steps, byte), 0, bits};
    std::vector<Wire> wires;
    wiring_(places_[byte % 2], 0, wires);
    wiring_(places_[byte % 2 + 2], 16, wires);
    const int any_column = 0;
    return {emit_steps(builder_, steps, route_bits(builder_, wires), {&any_column, 1}),
            byte / 2 * 16};
  }

  // A closing shift and mask only choose bits, which is a matter of wiring.
  Value selected(Steps steps, int shift) {
    const auto take_last = [&](StepType kind) -> const IntegerStep* {
      if (!ends_with(steps, kind)) return nullptr;
      return &std::exchange(steps, steps.first(steps.size() - 1)).back();
    };
    const IntegerStep* mask = take_last(StepType::mask);
    const IntegerStep* down = take_last(StepType::shift_right);
    const auto width = static_cast<int>(std::bit_width(result_bound(steps, width_)));
    std::vector<Wire> wires;
    for (int byte = 0; byte < kQuad; ++byte) {
      const LaneBit from = mixed(steps, byte);
      const auto first = static_cast<int>(down != nullptr ? operand(*down, byte) : 0);
      const std::uint32_t kept = mask != nullptr ? operand(*mask, byte) : UINT8_MAX;
      for (int bit = 0; bit < std::min(8 - shift, width - first); ++bit) {
        if ((kept >> bit & 1) == 0) continue;
        wires.push_back({{from.word, from.bit + first + bit, from.width}, 8 * byte + shift + bit});
      }
    }
    return wires.empty() ? builder_.splat(0) : route_bits(builder_, wires);
  }

  Builder& builder_;
  int width_;
  const std::array<EntryPlace, kQuad>& places_;
  const Wiring& wiring_;
};

}  // namespace

Value emit_steps(Builder& builder, Steps steps, Value bits, std::span<const int> columns) {
  std::vector<std::uint32_t> operands(columns.size());
  for (const IntegerStep& step : steps) {
    std::ranges::transform(columns, operands.begin(),
                           [&](int column) { return step.operand(column); });
    bits = emit_step(builder, step.kind, bits, builder.pattern(std::as_bytes(std::span(operands))));
  }
  return bits;
}

Value computed_quad(Builder& builder, const Field& field,
                    const std::array<EntryPlace, kQuad>& places, int shift, const Wiring& wiring) {
  return QuadComputer(builder, field, places, wiring).quad(field.computation, shift);
}

}  // namespace qj
