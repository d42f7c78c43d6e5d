#include "jit/multiplier.hpp"

namespace qj {

namespace {

constexpr int kChains = 4;

}  // namespace

Multiplier::Multiplier(Builder& builder, const Format& format, const DotPlan& plan,
                       OperandSource& source, int vectors, int rows)
    : builder_(builder),
      format_(format),
      plan_(plan),
      source_(source),
      vectors_(vectors),
      rows_(rows) {}

template <class Visit>
void Multiplier::for_outputs(Visit visit) const {
  for (int row = 0; row < rows_; ++row) {
    for (int vector = 0; vector < vectors_; ++vector) visit(row * vectors_ + vector, row, vector);
  }
}

Value Multiplier::activation(int row, int row_bytes, int offset) {
  return builder_.load(Op::broadcast, {Pointer::activations, cursor_ + row * row_bytes + offset});
}

Address Multiplier::sum_address(int row, int vector) const {
  const int column = vector * lane_count(builder_.isa());
  const int strip = column / kPanelRows;
  return {Pointer::sums, 4 * ((strip * rows_ + row) * kPanelRows + column % kPanelRows)};
}

void Multiplier::advance() {
  if (cursor_ != 0) builder_.advance(Pointer::activations, cursor_);
  cursor_ = 0;
  source_.advance();
}

void Multiplier::multiply_group(int first_weight) {
  plan_.mode == Activations::f32 ? multiply_exact(first_weight) : multiply_integers(first_weight);
}

void Multiplier::multiply_exact(int first_weight) {
  // A small tile needs more sums than it has outputs to keep the multiply-add units busy. That
  // changes the last bits, so it is not done where this kernel also serves i8.
  const int outputs = std::max(1, rows_ * vectors_);
  std::vector<Values> chains(format_.integer_form ? std::max(1, kChains / outputs) : 1,
                             no_values());
  for (int k = 0; k < plan_.group; ++k) {
    const Values weights = source_.next(Operand::weight, first_weight + k);
    Values& sums = chains[k % chains.size()];
    for_outputs([&](int i, int row, int vector) {
      sums[i] = builder_.multiply_add(sums[i], activation(row, plan_.stretch_bytes, 4 * k),
                                      weights[vector]);
    });
  }
  for_outputs([&](int i, int row, int vector) {
    Value total = builder_.load(Op::load_state, sum_address(row, vector));
    for (const Values& sums : chains) total = builder_(Op::add_float, total, sums[i]);
    builder_.store(sum_address(row, vector), total);
  });
  cursor_ += rows_ * plan_.stretch_bytes;
}

void Multiplier::multiply_integers(int first_weight) {
  std::vector<Values> dots;
  std::vector<Values> scales;
  for (int k = first_weight; k < first_weight + plan_.group; k += plan_.segment) {
    dots.push_back(segment_dots(k));
    scales.push_back(source_.next(Operand::scale, k));
  }
  const Values offsets = offset_sums(first_weight);
  for_outputs([&](int i, int row, int vector) {
    Value total = offsets[i];
    for (std::size_t s = 0; s < dots.size(); ++s) {
      total =
          builder_.multiply_add(total, builder_(Op::int_to_float, dots[s][i]), scales[s][vector]);
    }
    const Value sum = builder_.load(Op::load_state, sum_address(row, vector));
    builder_.store(sum_address(row, vector),
                   builder_.multiply_add(sum, total, activation(row, plan_.tail_bytes, 0)));
  });
  cursor_ += rows_ * plan_.tail_bytes;
}

Values Multiplier::segment_dots(int first_weight) {
  Values dots = no_values();
  if (plan_.segment <= plan_.stretch || !source_.can_loop()) {
    const int count = std::min(plan_.segment, plan_.stretch);
    for (int k = first_weight; k < first_weight + plan_.segment; k += count) {
      add_runs(k / plan_.stretch * plan_.stretch, k, count, dots);
    }
    return dots;
  }
  // The sums stay in memory, which leaves the registers to the runs.
  std::vector<Address> locals;
  for_outputs([&](int i, int /*row*/, int /*vector*/) {
    locals.push_back(builder_.allocate_local());
    builder_.store(locals[i], builder_.splat(0));
  });
  advance();
  builder_.loop(plan_.segment / plan_.stretch);
  for (std::size_t i = 0; i < dots.size(); ++i) dots[i] = builder_.load(Op::load, locals[i]);
  add_runs(first_weight, first_weight, plan_.stretch, dots);
  for (std::size_t i = 0; i < dots.size(); ++i) builder_.store(locals[i], dots[i]);
  advance();
  builder_.end_loop();
  for (std::size_t i = 0; i < dots.size(); ++i) dots[i] = builder_.load(Op::load, locals[i]);
  return dots;
}

void Multiplier::add_runs(int stretch_start, int first_weight, int count, Values& dots) {
  const bool vnni = has_vnni(builder_.isa());
  const bool scaled = format_.integer_form->sub_scale.has_value();
  for (int start = first_weight; start < first_weight + count; start += plan_.run) {
    const int within = start - stretch_start;
    std::vector<Values> codes;
    Values sub_scales;
    for (int plane = 0; plane < plan_.planes; ++plane) {
      Values sums = no_values();
      for (int quad = 0; quad < plan_.run / kQuad; ++quad) {
        if (plane == 0) codes.push_back(source_.next(Operand::codes, start + kQuad * quad));
        for_outputs([&](int i, int row, int vector) {
          if (quad == 0 && plan_.bias != 0) {
            sums[i] = activation(row, plan_.stretch_bytes,
                                 plan_.seed_offset((plane * plan_.stretch + within) / plan_.run));
          }
          const Value x =
              activation(row, plan_.stretch_bytes, plane * plan_.stretch + within + kQuad * quad);
          const Value w = codes[quad][vector];
          sums[i] = vnni ? builder_(Op::dot8_quads,
                                    sums[i] == kNoValue ? builder_.splat(0) : sums[i], w, x)
                         : builder_.accumulate(Op::add16, sums[i], builder_(Op::dot8_pairs, w, x));
        });
      }
      if (plane == 0) {
        sub_scales = scaled ? source_.next(Operand::sub_scale, start) : Values(vectors_, kNoValue);
      }
      for_outputs([&](int i, int /*row*/, int vector) {
        Value dot = sums[i];
        if (!vnni) {
          const Value factor = scaled
                                   ? builder_.shift(Op::shift_left16, sub_scales[vector], 4 * plane)
                                   : builder_.splat16(1 << 4 * plane);
          dot = builder_(Op::dot16_pairs, dot, factor);
        } else if (scaled) {
          dot = builder_(Op::multiply32, dot, sub_scales[vector]);
        }
        dots[i] = builder_.accumulate(Op::add32, dots[i], dot);
      });
    }
  }
  if (first_weight + count == stretch_start + plan_.stretch) cursor_ += rows_ * plan_.stretch_bytes;
}

Values Multiplier::offset_sums(int first_weight) {
  Values sums = no_values();
  if (plan_.offset_span == 0) return sums;
  for (int piece = 0; piece < plan_.group / plan_.offset_span; ++piece) {
    const Values offsets = source_.next(Operand::offset, first_weight + piece * plan_.offset_span);
    for_outputs([&](int i, int row, int vector) {
      sums[i] = builder_.multiply_add(sums[i], activation(row, plan_.tail_bytes, 4 + 4 * piece),
                                      offsets[vector]);
    });
  }
  if (format_.integer_form->offset_scale) {
    const Values scales = source_.next(Operand::offset_scale, first_weight);
    for_outputs([&](int i, int /*row*/, int vector) {
      sums[i] = builder_(Op::multiply_float, sums[i], scales[vector]);
    });
  }
  return sums;
}

}  // namespace qj
