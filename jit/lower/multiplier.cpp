#include "jit/lower/multiplier.hpp"

#include "formats/arithmetic.hpp"

namespace qj {

namespace {

constexpr int kOperandRegisters = 4;

}  // namespace

Multiplier::Multiplier(Builder& builder, const Format& format, const DotPlan& plan,
                       OperandSource& source, int vectors, int rows, int trip)
    : builder_(builder),
      format_(format),
      plan_(plan),
      source_(source),
      vectors_(vectors),
      rows_(rows * plan.digits),
      trip_(trip) {}

template <class Visit>
void Multiplier::for_outputs(Rows rows, Visit visit) const {
  for (int row = rows.first; row < rows.last; ++row) {
    for (int vector = 0; vector < vectors_; ++vector) visit(row * vectors_ + vector, row, vector);
  }
}

Value Multiplier::activation(int row, int row_bytes, int offset) {
  return builder_.load(Op::broadcast, {Pointer::activations, cursor_ + row * row_bytes + offset});
}

Address Multiplier::sum_address(int row, int vector) const {
  const int column = vector * builder_.target().lanes();
  const int strip = column / kPanelRows;
  return {Pointer::sums,
          4 * ((strip * rows_ + row) / plan_.digits * kPanelRows + column % kPanelRows)};
}

// A store of 512 bits takes as long as four products, so sums should not go through memory.
void Multiplier::hold_sums() {
  const int outputs = rows_ * vectors_;
  // Products of bf16 go straight to the totals. Integers are summed apart first.
  const int needed = (has_integers(plan_.mode) ? 2 : 1) * outputs + vectors_ + kOperandRegisters;
  if (plan_.mode == Activations::f32 || plan_.segment != plan_.group ||
      needed > builder_.target().registers())
    return;
  held_ = plan_.group <= trip_ ? Held::sums : Held::dots;
  builder_.reserve_totals(held_ == Held::sums ? outputs / plan_.digits : outputs);
  for_held_sums([&](int total, const Address& address) {
    builder_.on_total(Op::set_total, total, builder_.load(Op::load_state, address));
  });
}

void Multiplier::store_held_sums() {
  for_held_sums([&](int total, const Address& address) {
    builder_.store(address, builder_.on_total(Op::total, total));
  });
}

void Multiplier::for_held_sums(const std::function<void(int, const Address&)>& visit) const {
  for_outputs([&](int /*i*/, int row, int vector) {
    if (held_ == Held::sums && row % plan_.digits == 0)
      visit(sum_total(row, vector), sum_address(row, vector));
  });
}

void Multiplier::multiply(int weights) {
  const auto multiply_groups = [&](int first_weight, int count) {
    for (int k = first_weight; k < first_weight + count; k += plan_.group) {
      if (plan_.mode == Activations::f32) multiply_exact(k);
      if (plan_.mode == Activations::bf16) multiply_bfloats(k);
      if (has_integers(plan_.mode)) multiply_integers(k);
    }
  };
  if (trip_ < plan_.group) return multiply_groups(0, weights);
  builder_.repeat(weights / trip_, [&](int trip) { multiply_groups(trip * trip_, trip_); });
}

void Multiplier::multiply_exact(int first_weight) {
  // Giving a small tile more sums than outputs changes the last bits, so it is not done where this
  // kernel also serves i8.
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

void Multiplier::multiply_bfloats(int first_weight) {
  Values sums = no_values();
  for (int k = 0; k < plan_.group; k += 2) {
    const Values weights = source_.next(Operand::weight_pair, first_weight + k);
    for_outputs([&](int i, int row, int vector) {
      const Value x = activation(row, plan_.stretch_bytes, 2 * k);
      if (held_ == Held::sums) {
        builder_.on_total(Op::dot_bfloats_to_total, i, x, weights[vector]);
        return;
      }
      if (k == 0) sums[i] = builder_.load(Op::load_state, sum_address(row, vector));
      sums[i] = builder_(Op::dot_bfloats, sums[i], x, weights[vector]);
      if (k + 2 == plan_.group) builder_.store(sum_address(row, vector), sums[i]);
    });
  }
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
  Values sums(vectors_);
  for_outputs([&](int i, int row, int vector) {
    Value total = offsets[i];
    for (std::size_t s = 0; s < dots.size(); ++s) {
      const Value dot = held_ == Held::dots ? builder_.on_total(Op::total, i) : dots[s][i];
      total = builder_.multiply_add(total, builder_(Op::int_to_float, dot), scales[s][vector]);
    }
    const Value x_scale = activation(row, plan_.tail_bytes, 0);
    if (held_ == Held::sums) {
      builder_.on_total(Op::add_to_total, sum_total(row, vector), total, x_scale);
      return;
    }
    Value& sum = sums[vector];
    if (row % plan_.digits == 0) sum = builder_.load(Op::load_state, sum_address(row, vector));
    sum = builder_.multiply_add(sum, total, x_scale);
    if ((row + 1) % plan_.digits == 0) builder_.store(sum_address(row, vector), sum);
  });
  cursor_ += rows_ * plan_.tail_bytes;
}

Values Multiplier::segment_dots(int first_weight) {
  Values dots = no_values();
  if (plan_.segment <= trip_) {
    add_stretches(first_weight, plan_.segment, dots);
    return dots;
  }
  if (held_ == Held::dots) {
    for (int i = 0; i < std::ssize(dots); ++i)
      builder_.on_total(Op::set_total, i, builder_.splat(0));
    builder_.repeat(plan_.segment / trip_,
                    [&](int trip) { add_stretches(first_weight + trip * trip_, trip_, dots); });
    return dots;
  }
  // The sums stay in memory, which leaves the registers to the runs.
  std::vector<Address> locals;
  for_outputs([&](int i, int /*row*/, int /*vector*/) {
    locals.push_back(builder_.allocate_local());
    builder_.store(locals[i], builder_.splat(0));
  });
  const auto load_dots = [&] {
    for (std::size_t i = 0; i < dots.size(); ++i)
      dots[i] = builder_.load(Op::load_carried, locals[i]);
  };
  const auto add_trip = [&](int trip) {
    load_dots();
    add_stretches(first_weight + trip * trip_, trip_, dots);
    for (std::size_t i = 0; i < dots.size(); ++i) builder_.store(locals[i], dots[i]);
  };
  builder_.repeat(plan_.segment / trip_, add_trip);
  load_dots();
  return dots;
}

void Multiplier::add_stretches(int first_weight, int count, Values& dots) {
  const int piece = std::min(count, plan_.stretch);
  for (int k = first_weight; k < first_weight + count; k += piece) {
    const int start = k / plan_.stretch * plan_.stretch;
    plan_.words ? add_words(start, k, piece, dots) : add_runs(start, k, piece, dots);
    if (k + piece == start + plan_.stretch) cursor_ += rows_ * plan_.stretch_bytes;
  }
}

void Multiplier::add_runs(int stretch_start, int first_weight, int count, Values& dots) {
  // Rows whose sums would not fit the registers take the same codes afterwards.
  const int fitting = std::max(1, (builder_.target().registers() - kOperandRegisters) / vectors_);
  const int bands = std::max(1, ceil_div(rows_, fitting));
  for (int start = first_weight; start < first_weight + count; start += plan_.run) {
    Run run = {start, start - stretch_start};
    for (int band = 0; band < bands; ++band) {
      for (int plane = 0; plane < plan_.planes; ++plane) {
        add_run(run, plane, {rows_ * band / bands, rows_ * (band + 1) / bands}, dots);
      }
    }
  }
}

void Multiplier::add_run(Run& run, int plane, Rows rows, Values& dots) {
  const bool vnni = builder_.target().has_vnni();
  const bool scaled = format_.integer_form->sub_scale && !plan_.scaled_codes;
  const bool first_use = run.codes.empty();
  const int position = plane * plan_.stretch + run.within_stretch;
  Values sums = no_values();
  for (int quad = 0; quad < plan_.run / kQuad; ++quad) {
    if (first_use)
      run.codes.push_back(source_.next(Operand::codes, run.first_weight + kQuad * quad));
    for_outputs(rows, [&](int i, int row, int vector) {
      if (quad == 0 && plan_.bias != 0) {
        sums[i] = activation(row, plan_.stretch_bytes, plan_.seed_offset(position / plan_.run));
      }
      const Value x = activation(row, plan_.stretch_bytes, position + kQuad * quad);
      const Value w = run.codes[quad][vector];
      sums[i] =
          vnni ? builder_(Op::dot8_quads, sums[i] == kNoValue ? builder_.splat(0) : sums[i], w, x)
               : builder_.accumulate(Op::add16, sums[i], builder_(Op::dot8_pairs, w, x));
    });
  }
  if (first_use && scaled) run.sub_scales = source_.next(Operand::sub_scale, run.first_weight);
  for_outputs(rows, [&](int i, int /*row*/, int vector) {
    Value dot = sums[i];
    if (!vnni) {
      const Value factor = scaled
                               ? builder_.shift(Op::shift_left16, run.sub_scales[vector], 4 * plane)
                               : builder_.splat16(1 << 4 * plane);
      dot = builder_(Op::dot16_pairs, dot, factor);
    } else if (scaled) {
      dot = builder_(Op::multiply32, dot, run.sub_scales[vector]);
    }
    add_dot(dots, i, dot);
  });
}

void Multiplier::add_words(int stretch_start, int first_weight, int count, Values& dots) {
  for (int k = first_weight; k < first_weight + count; k += kQuad) {
    for (int plane = 0; plane < plan_.planes; ++plane) {
      const Values words = source_.next(plane == 0 ? Operand::even_words : Operand::odd_words, k);
      for_outputs([&](int i, int row, int vector) {
        const Value x =
            activation(row, plan_.stretch_bytes, plane * plan_.stretch + k - stretch_start);
        add_dot(dots, i, builder_(Op::dot16_pairs, words[vector], x));
      });
    }
  }
}

void Multiplier::add_dot(Values& dots, int i, Value dot) {
  if (held_ == Held::dots) {
    builder_.on_total(Op::add_to_total32, i, dot);
  } else {
    dots[i] = builder_.accumulate(Op::add32, dots[i], dot);
  }
}

Values Multiplier::offset_sums(int first_weight) {
  Values sums = no_values();
  const int terms = plan_.offset_terms();
  for (int term = 0; term < terms; ++term) {
    const Values offsets = source_.next(Operand::offset, first_weight + term * plan_.group / terms);
    for_outputs([&](int i, int row, int vector) {
      const Value x_sums = activation(row, plan_.tail_bytes, 4 + 4 * term);
      sums[i] = plan_.paired_offsets ? builder_.add_pair_products(sums[i], x_sums, offsets[vector])
                                     : builder_.multiply_add(sums[i], x_sums, offsets[vector]);
    });
  }
  if (plan_.paired_offsets) {
    for (Value& sum : sums) sum = builder_(Op::int_to_float, sum);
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
