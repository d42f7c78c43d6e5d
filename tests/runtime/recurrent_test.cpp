// The recurrent layers, against their formulas.
#include "support/graphs.hpp"

using namespace test;

namespace {

enum LayerKind { kDeltaRule, kScan, kConvolution };

struct StateShape {
  LayerKind kind;
  std::uint64_t width;  // of a row of the state
  std::uint64_t channels;
  std::uint64_t heads = 1;
  std::uint64_t groups = 1;
  bool by_column = false;  // a gate or a rate for each column; in a convolution, a bias and SiLU
  bool heads_alternate = false;

  std::uint64_t state() const { return width * channels * heads; }
};

std::ostream& operator<<(std::ostream& out, const StateShape& shape) {
  return out << "kind " << shape.kind << ", [" << shape.width << ", " << shape.channels << ", "
             << shape.heads << "], by column " << shape.by_column;
}

constexpr StateShape kStateShapes[] = {{kDeltaRule, 32, 40, 4, 2},
                                       {kDeltaRule, 16, 8, 6, 2, true, true},
                                       {kDeltaRule, 128, 68, 1, 1, true},
                                       {kDeltaRule, 7, 5, 3, 1},
                                       {kDeltaRule, 16, 35, 2, 2},
                                       {kScan, 32, 36, 4, 2},
                                       {kScan, 16, 4, 2, 1, true},
                                       {kScan, 16, 1, 72, 1, true},  // Mamba-1
                                       {kScan, 16, 1, 70, 2, true},
                                       {kScan, 5, 3, 2, 2},
                                       {kConvolution, 3, 150, 1, 1, true},
                                       {kConvolution, 2, 16},
                                       {kConvolution, 1, 3},
                                       {kConvolution, 6, 131, 1, 1, true}};

struct RecurrentLayer {
  RecurrentLayer(const StateShape& shape, std::uint64_t tokens, std::uint64_t sequences,
                 Spacing spacing = Spacing::dense)
      : shape(shape),
        y({shape.channels, shape.heads, tokens, sequences}, 1, spacing),
        x(y.sizes, 2, spacing),
        keys({shape.width, shape.groups, tokens, sequences}, 3, spacing),
        queries(keys.sizes, 4, spacing),
        gates({shape.kind == kDeltaRule && shape.by_column ? shape.width : 1, shape.heads, tokens,
               sequences},
              5, spacing),
        strengths({1, shape.heads, tokens, sequences}, 6, spacing),
        rates({shape.by_column ? shape.width : 1, shape.heads, 1, 1}, 7, spacing),
        taps({shape.width + 1, shape.channels, 1, 1}, 8, spacing),
        bias(gaussian(shape.channels, 9)) {
    for (float& key : keys.values) key /= std::sqrt(static_cast<float>(shape.width));
    for (float& strength : strengths.values) strength = 1 / (1 + std::exp(strength));
    for (float& rate : (shape.kind == kScan ? rates : gates).values) rate = -rate * rate / 4;
  }

  // Runs so many tokens, from `first` on.
  void run(const Context& context, const qj_states& states, std::uint64_t nth = 1,
           std::uint64_t first = 0, std::uint64_t count = 0) const {
    const auto own = [&](const Grid& grid) {
      return part_of(grid.all(), 2, first, count != 0 ? count : y.sizes[2] - first);
    };
    const auto headless = [&](const Grid& grid) {
      const qj_tensor of = own(grid);
      return qj_tensor{of.data,
                       3,
                       {of.counts[0], of.counts[2], of.counts[3]},
                       of.type,
                       {of.strides[0], of.strides[2], of.strides[3]}};
    };
    if (shape.kind == kDeltaRule) {
      run_alone(context,
                qj_delta_rule{0, own(y), own(x), own(queries), own(keys), own(gates),
                              own(strengths), states, 0, shape.heads_alternate},
                nth);
    } else if (shape.kind == kScan) {
      run_alone(
          context,
          qj_scan{0, own(y), own(x), own(gates), rates.all(), own(keys), own(queries), states},
          nth);
    } else {
      const qj_tensor added = shape.by_column ? tensor(bias.data(), {bias.size()}) : qj_tensor{};
      run_alone(
          context,
          qj_convolution{0, headless(y), headless(x), taps.all(), added, states, shape.by_column},
          nth);
    }
  }

  qj_states in_place(Floats& states) const {
    const qj_tensor rows = tensor(states.data(), {shape.state(), y.sizes[3]});
    return {.before = rows, .after = rows};
  }

  // Takes one row of the state through one token, and returns its y.
  template <class Real>
  Real advance(std::span<Real> s, std::uint64_t row, std::uint64_t token, std::uint64_t sequence) {
    const std::uint64_t head = row / shape.channels;
    const std::uint64_t group = shape.heads_alternate ? head : head / (shape.heads / shape.groups);
    const Real input = x(row, head, token, sequence);
    const auto dot = [&](Grid& with) {
      Real sum = 0;
      for (std::size_t i = 0; i < s.size(); ++i) sum += s[i] * with(i, group, token, sequence);
      return sum;
    };
    if (shape.kind == kConvolution) {
      Real sum = input * taps(s.size(), row);
      for (std::size_t i = 0; i < s.size(); ++i) sum += s[i] * taps(i, row);
      *std::shift_left(s.begin(), s.end(), 1) = input;
      return shape.by_column ? (sum + bias[row]) / (1 + std::exp(-sum - bias[row])) : sum;
    }
    const bool scans = shape.kind == kScan;
    const Real time = scans ? std::log1p(std::exp(Real{gates(0, head, token, sequence)})) : 1;
    for (std::size_t i = 0; i < s.size(); ++i)
      s[i] *= std::exp(time * (scans ? rates(i, head) : gates(i, head, token, sequence)));
    const Real change =
        scans ? time * input : strengths(0, head, token, sequence) * (input - dot(keys));
    for (std::size_t i = 0; i < s.size(); ++i) s[i] += change * keys(i, group, token, sequence);
    return dot(queries) / (scans ? 1 : std::sqrt(static_cast<Real>(s.size())));
  }

  // Calls visit(row, token, sequence) in the order of a dense y.
  template <class Visit>
  Doubles map(Visit visit) {
    Doubles values;
    for (std::uint64_t step = 0; step < y.sizes[2] * y.sizes[3]; ++step) {
      for (std::uint64_t row = 0; row < shape.channels * shape.heads; ++row)
        values.push_back(visit(row, step % y.sizes[2], step / y.sizes[2]));
    }
    return values;
  }

  // These give all of y, and then the last states.
  template <class Real>
  Doubles spelled_out(const Floats& before) {
    std::vector<Real> states(before.begin(), before.end());
    Doubles values = map([&](std::uint64_t row, std::uint64_t token, std::uint64_t sequence) {
      return advance(
          std::span(states).subspan(sequence * shape.state() + row * shape.width, shape.width), row,
          token, sequence);
    });
    values.insert(values.end(), states.begin(), states.end());
    return values;
  }
  Doubles results(const Floats& after) {
    Doubles values = map([&](std::uint64_t row, std::uint64_t token, std::uint64_t sequence) {
      return y(row, row / shape.channels, token, sequence);
    });
    values.insert(values.end(), after.begin(), after.end());
    return values;
  }
  Doubles computed(const Context& context, Floats states, std::uint64_t nth = 1) {
    run(context, in_place(states), nth);
    return results(states);
  }

  StateShape shape;
  Grid y, x, keys, queries, gates, strengths, rates, taps;
  Floats bias;
};

double relative_error(const Doubles& actual, const Doubles& expected) {
  double squares = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) squares += std::pow(actual[i] - expected[i], 2);
  return std::sqrt(squares /
                   std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
}

template <class Check>
void for_all_shapes(Check check) {
  for (const Context& context : contexts()) {
    for (const StateShape& shape : kStateShapes) {
      BOOST_TEST_INFO_SCOPE(qj_isa_name(context.info().isa) << ", " << shape);
      check(context, shape);
    }
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(recurrent)

BOOST_AUTO_TEST_CASE(each_layer_matches_binary64_at_any_thread_count) {
  for_all_shapes([](const Context& context, const StateShape& shape) {
    for (const Spacing spacing : kSpacings) {
      const std::uint64_t tokens = std::array{9, 1, 2}[static_cast<int>(spacing)];
      RecurrentLayer layer(shape, tokens, 2, spacing);
      const Floats before = gaussian(2 * shape.state(), 10);
      const Doubles actual = layer.computed(context, before);
      BOOST_TEST(relative_error(actual, layer.spelled_out<double>(before)) < 5e-7);
      for (const std::uint64_t nth : {3, 64}) {
        std::ranges::fill(layer.y.values, NAN);
        BOOST_TEST((layer.computed(context, before, nth) == actual));
      }
    }
  });
}

BOOST_AUTO_TEST_CASE(a_prompt_may_be_cut_at_any_point) {
  for_all_shapes([](const Context& context, const StateShape& shape) {
    RecurrentLayer layer(shape, 8, 1);
    const Floats before = gaussian(shape.state(), 10);
    const Doubles whole = layer.computed(context, before);
    for (std::uint64_t cut = 1; cut < 8; ++cut) {
      Floats states = before;
      std::ranges::fill(layer.y.values, NAN);
      layer.run(context, layer.in_place(states), 2, 0, cut);
      layer.run(context, layer.in_place(states), 2, cut);
      BOOST_TEST(relative_error(layer.results(states), whole) < 5e-7);
    }
  });
}

BOOST_AUTO_TEST_CASE(sequences_may_swap_and_share_their_states_in_place) {
  for_all_shapes([](const Context& context, const StateShape& shape) {
    RecurrentLayer layer(shape, 2, 3);
    const std::uint64_t size = shape.state();
    for (const Numbers& rows : {Numbers{2, 3, 1}, {1, 1, 1}, {0, 1, 2}, {1, 2, 3}}) {
      Floats all = gaussian(4 * size, 10);
      Floats picked;
      for (const std::int32_t row : rows)
        picked.insert(picked.end(), all.begin() + row * size, all.begin() + (row + 1) * size);
      const Doubles expected = layer.computed(context, picked);
      layer.run(
          context,
          {tensor(all.data(), {size, 4}), tensor(rows.data(), {3}), tensor(&all[size], {size, 3})},
          5);
      BOOST_TEST((layer.results({all.begin() + size, all.end()}) == expected));
    }
  });
}

BOOST_AUTO_TEST_CASE(a_draft_is_rolled_back_to_a_kept_state) {
  for_all_shapes([](const Context& context, const StateShape& shape) {
    RecurrentLayer layer(shape, 5, 2);
    const std::uint64_t size = shape.state();
    const Floats before = gaussian(2 * size, 10);
    const Doubles expected = layer.computed(context, before);
    for (const std::uint64_t kept : {3, 7}) {
      for (std::int32_t back = 1; back < std::min<std::uint64_t>(kept, 5); ++back) {
        Floats states = before;
        states.resize(2 * size * kept, 77);
        const qj_tensor after = tensor(states.data(), {size, 2, kept});
        layer.run(context, {.before = tensor(states.data(), {size, 2}), .after = after}, 3);
        BOOST_TEST((kept < 5 || states[2 * size * 5] == 77));
        const Numbers rows = {2 * back, 2 * back + 1};
        layer.run(context,
                  {tensor(states.data(), {size, 2 * kept}), tensor(rows.data(), {2}), after}, 3,
                  5 - back);
        states.resize(2 * size);
        BOOST_TEST(relative_error(layer.results(states), expected) < 5e-7);
      }
    }
  });
}

BOOST_AUTO_TEST_CASE(y_may_take_the_place_of_x_and_a_nan_stays_in_its_row) {
  for_all_shapes([](const Context& context, const StateShape& shape) {
    RecurrentLayer layer(shape, 3, 1);
    layer.x(0, 0, 2) = NAN;
    const Doubles values = layer.computed(context, Floats(shape.state()));
    const auto nans = std::ranges::count_if(values, [](double value) { return std::isnan(value); });
    BOOST_TEST(nans == 1 + (shape.kind == kConvolution ? 1 : shape.width));
  });
  RecurrentLayer layer(kStateShapes[0], 3, 1);
  Floats states(kStateShapes[0].state());
  layer.computed(contexts().back(), states);
  run_alone(contexts().back(),
            qj_delta_rule{0, layer.x.all(), layer.x.all(), layer.queries.all(), layer.keys.all(),
                          layer.gates.all(), layer.strengths.all(), layer.in_place(states)},
            3);
  BOOST_TEST(same_bits(layer.x.values, layer.y.values));
}

BOOST_AUTO_TEST_CASE(a_long_text_is_no_less_exact_than_in_plain_binary32) {
  enum Decays { kNearZero, kNearOne, kMixed };
  const std::uint64_t tokens = quick() ? 2048 : 32768;
  for (const StateShape& shape : {StateShape{kDeltaRule, 16, 4},
                                  {kDeltaRule, 16, 4, 1, 1, true},
                                  {kScan, 16, 4},
                                  {kScan, 16, 1, 4, 1, true}}) {
    for (const Decays decays : {kNearZero, kNearOne, kMixed}) {
      RecurrentLayer layer(shape, tokens, 1);
      Floats& logarithms = (shape.kind == kScan ? layer.rates : layer.gates).values;
      for (std::size_t i = 0; i < logarithms.size(); ++i) {
        const bool forgets = decays == kNearZero || (decays == kMixed && i % 16 == 15);
        logarithms[i] = forgets ? logarithms[i] - 8 : logarithms[i] * 1e-5F - 1e-6F;
      }
      // Weak updates leave the state to its decay.
      for (float& strength : layer.strengths.values) strength *= decays == kNearZero ? 1 : 0.01F;
      const Floats before = gaussian(shape.state(), 10);
      const Doubles exact = layer.spelled_out<double>(before);
      const double plain = relative_error(layer.spelled_out<float>(before), exact);
      for (const Context& context : contexts()) {
        const double error = relative_error(layer.computed(context, before), exact);
        BOOST_TEST_INFO(qj_isa_name(context.info().isa) << ", " << shape << ", decays " << decays);
        BOOST_TEST(error <= plain);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(bad_layers_are_refused) {
  RecurrentLayer layer(kStateShapes[0], 2, 1);
  const std::uint64_t size = kStateShapes[0].state();
  Floats states(2 * size);
  const qj_tensor state = tensor(states.data(), {size});
  const Numbers rows = {1};
  const auto error = [&](const qj_states& given) {
    return error_of([&] { layer.run(contexts().back(), given); });
  };
  BOOST_TEST(mentions(error({.before = state}), "`after` has 0 axes"));
  BOOST_TEST(mentions(error({.before = state, .after = tensor(states.data(), {size - 1})}),
                      "5120 floats"));
  BOOST_TEST(mentions(error({.before = state, .after = tensor(&states[4], {size})}),
                      "only as whole ones"));
  BOOST_TEST(mentions(error({state, tensor(rows.data(), {1}), state}), "from state 1"));
  BOOST_TEST(mentions(error({state, state, state}), "must hold I32"));
  layer.keys = Grid({32, 3, 2, 1});
  BOOST_TEST(mentions(error({.before = state, .after = state}), "`k` has 3 heads"));
  layer = RecurrentLayer({kConvolution, 0, 8}, 2, 1);
  BOOST_TEST(mentions(error({.before = state, .after = state}), "at least 2"));
}

BOOST_AUTO_TEST_SUITE_END()
