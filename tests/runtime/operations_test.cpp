// What a product can do beyond y = x * W^T. The plain product, tested elsewhere, is the reference.
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "support/blocks.hpp"
#include "support/shares.hpp"

using namespace test;
using quantjit::BFloat16;
using quantjit::Float16;
using quantjit::Gating;
using quantjit::Matmul;
using quantjit::MatmulOptions;

namespace {

using Experts = std::vector<std::int32_t>;

AnyWeights sample(const char* format, Order order, quantjit::Shape shape, unsigned seed = 1) {
  return AnyWeights::random(Format::find(format), order, shape, seed);
}

double gated(Gating gating, double x) {
  if (gating == Gating::silu) return x / (1 + std::exp(-x));
  if (gating == Gating::gelu) return x / 2 * std::erfc(-x / std::numbers::sqrt2);
  return x / (1 + std::exp(-2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

// Relative to the largest expected value.
double error_between(const Floats& actual, const Floats& expected) {
  double worst = 0;
  double largest = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double difference = std::abs(actual[i] - expected[i]);
    worst = std::isnan(difference) ? HUGE_VAL : std::max(worst, difference);
    largest = std::max<double>(largest, std::abs(expected[i]));
  }
  return worst / largest;
}

// The header's formula, from plain products of one row each.
Floats spelled_out(const Context& context, const Floats& x, const AnyWeights& w, Floats y,
                   const MatmulOptions& options) {
  const std::size_t chosen = std::max<std::size_t>(options.chosen, 1);
  for (std::size_t slot = 0; slot < y.size() / w.out(); ++slot) {
    const int expert = options.chosen != 0 ? options.experts[slot] : 0;
    const auto product = [&](const AnyWeights& of, std::span<const float> bias) {
      const auto row = std::span(x).subspan(slot / chosen * w.in(), w.in());
      Floats sums = multiply(context, row, of.expert(expert), options.activations);
      for (std::size_t o = 0; o < sums.size() && !bias.empty(); ++o)
        sums[o] += bias[expert * w.out() + o];
      return sums;
    };
    Floats row = expert < 0 ? Floats(w.out()) : product(w, options.bias);
    if (expert >= 0 && options.gate) {
      const Floats gates = product(*options.gate, options.gate_bias);
      for (std::size_t o = 0; o < row.size(); ++o) row[o] *= gated(options.gating, gates[o]);
    }
    if (expert >= 0 && !options.gate && options.gating != Gating::none) {
      for (float& value : row) value = gated(options.gating, value);
    }
    for (std::size_t o = 0; o < row.size(); ++o) {
      float& output = y[slot * w.out() + o];
      output = options.accumulate ? output + row[o] : row[o];
    }
  }
  return y;
}

// On one thread, on a pool, and in a host's shares.
void check_product(const Context& context, std::size_t m, const AnyWeights& w,
                   const MatmulOptions& options) {
  const Floats x = gaussian(m * w.in(), m);
  const std::size_t outputs = m * std::max<std::size_t>(options.chosen, 1) * w.out();
  const Floats before = options.accumulate ? gaussian(outputs, 2) : Floats(outputs, NAN);
  Floats y = before;
  context.matmulWT(x, w, y, options);
  const Floats expected = spelled_out(context, x, w, before, options);
  BOOST_TEST_INFO_SCOPE(context.kernel(Matmul(x, w, y, options)).name << ", M = " << m);
  BOOST_TEST(error_between(y, expected) < 2e-6);
  if (options.activations == Activations::i8 && !options.gate) BOOST_TEST(same_bits(y, expected));

  Floats shared = before;
  run_in_shares(context, Matmul(x, w, shared, options), 7);
  BOOST_TEST(same_bits(shared, y));
  static const Context pool({.threads = 3, .nodes = 2});
  if (pool.info().isa != context.info().isa) return;
  shared = before;
  pool.matmulWT(x, w, shared, options);
  BOOST_TEST(same_bits(shared, y));
}

// Some experts get most rows and the last gets none. Rows may choose one twice, or none.
Experts uneven_choices(std::size_t slots, int experts) {
  std::mt19937 random(slots);
  Experts choices(slots);
  for (std::int32_t& choice : choices) {
    choice = random() % 9 == 0 ? -1 : std::min(std::countr_zero(random() | 1U << 31), experts - 2);
  }
  return choices;
}

template <class Narrow>
Floats widened(const std::vector<Narrow>& values) {
  const Format format = Format::find(std::is_same_v<Narrow, Float16> ? "f16" : "bf16");
  return AnyWeights(format, Order::row_major, {1, values.size()}, std::as_bytes(std::span(values)))
      .dequantize();
}

template <class Narrow>
void check_narrow_floats(const Context& context, std::size_t m, const AnyWeights& w,
                         Activations mode) {
  std::vector<Narrow> x(m * w.in());
  std::mt19937 random(m);
  for (Narrow& value : x) value = static_cast<Narrow>(0x3C00 | (random() & 0x83FF));
  const Floats exact = multiply(context, widened(x), w, mode);
  Floats wide_y(exact.size());
  context.matmulWT(x, w, wide_y, {mode});
  BOOST_TEST(same_bits(wide_y, exact));

  // No neighbour of a result is nearer.
  std::vector<Narrow> y(exact.size());
  context.matmulWT(x, w, y, {mode});
  const Floats rounded = widened(y);
  for (const int step : {-1, 1}) {
    std::vector<Narrow> others = y;
    for (Narrow& other : others) other = static_cast<Narrow>(static_cast<int>(other) + step);
    const Floats neighbours = widened(others);
    std::size_t nearer = 0;
    for (std::size_t i = 0; i < y.size(); ++i)
      nearer += std::abs(neighbours[i] - exact[i]) < std::abs(rounded[i] - exact[i]) ? 1 : 0;
    BOOST_TEST(nearer == 0);
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(operations)

BOOST_AUTO_TEST_CASE(a_bias_and_adding_into_y) {
  const Floats bias = gaussian(53, 3);
  for (const Context& context : contexts()) {
    const AnyWeights w = sample("q5_1", Order::panel, {64, 96}).rows(5, 53);
    for (const std::size_t m : {1, 3, kBatched}) {
      check_product(context, m, w, {.activations = Activations::i8, .bias = bias});
      check_product(context, m, w, {.accumulate = true});
      check_product(context, m, w, {.bias = bias, .accumulate = true});
    }
  }
}

BOOST_AUTO_TEST_CASE(without_inputs_only_the_bias_is_left) {
  const Floats bias = gaussian(21, 3);
  Floats y(kBatched * 21, NAN);
  contexts().back().matmulWT(Floats(), sample("q4_0", Order::panel, {21, 0}), y, {.bias = bias});
  BOOST_TEST(y == repeated(bias, kBatched));
}

BOOST_AUTO_TEST_CASE(a_gate_may_have_any_format_order_and_first_row) {
  const Floats bias = gaussian(75, 4);
  const Floats gate_bias = gaussian(75, 5);
  const AnyWeights fused = sample("q4_k", Order::panel, {150, 256});
  for (const Context& context : contexts()) {
    for (const AnyWeights& gate : {fused.rows(75, 75), sample("f16", Order::row_major, {75, 256}),
                                   sample("iq2_xs", Order::input_major, {75, 256})}) {
      for (const std::size_t m : {1, 9, 41}) {
        check_product(context, m, fused.rows(0, 75),
                      {.activations = Activations::i8,
                       .bias = bias,
                       .accumulate = m == 9,
                       .gate = gate,
                       .gating = Gating::silu,
                       .gate_bias = gate_bias});
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_gating_needs_no_gate) {
  const Floats bias = gaussian(37, 5);
  for (const Context& context : contexts()) {
    for (const std::size_t m : {1, kBatched}) {
      check_product(context, m, sample("q8_0", Order::panel, {37, 64}),
                    {.bias = bias, .accumulate = m == 1, .gating = Gating::gelu});
    }
  }
}

BOOST_AUTO_TEST_CASE(a_gate_is_taken_block_by_block) {
  const std::uint64_t out = quick() ? 700 : 4500;
  for (const std::size_t m : {15, 300}) {
    check_product(contexts().back(), m, sample("q8_0", Order::panel, {out, 32}),
                  {.gate = sample("q8_0", Order::panel, {out, 32}, 2), .gating = Gating::gelu});
  }
}

// With a zero gate and weights that give one, y is the gating of the gate's bias.
BOOST_AUTO_TEST_CASE(gatings_are_accurate_at_every_magnitude) {
  Floats inputs = {0, 1e-30F, -1e-30F, 1e30F, -1e30F, 200, -200};
  for (int i = -4000; i <= 4000; ++i) inputs.push_back(static_cast<float>(i) / 197);
  const AnyWeights ones = weights_of("f16", inputs.size(), repeated(half(kOne), inputs.size()));
  const AnyWeights zeros = weights_of("f16", inputs.size(), filled(2 * inputs.size(), 0));
  for (const Gating gating : {Gating::silu, Gating::gelu, Gating::gelu_tanh}) {
    Floats y(inputs.size());
    contexts().back().matmulWT(Floats{1}, ones, y,
                               {.gate = zeros, .gating = gating, .gate_bias = inputs});
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < y.size(); ++i)
      wrong += std::abs(y[i] - gated(gating, inputs[i])) <= 3e-7 * std::abs(inputs[i]) ? 0 : 1;
    BOOST_TEST(wrong == 0);
  }
}

BOOST_AUTO_TEST_CASE(experts_get_their_own_rows) {
  for (const Context& context : contexts()) {
    // These three take x alike in all kernels, otherwise in batched ones, and rotated.
    for (const auto& [format, order] :
         {std::pair("q4_k", Order::panel), std::pair("q8_0", Order::row_major),
          std::pair("turbo3", Order::input_major)}) {
      const AnyWeights w = sample(format, order, {37, 256, 6});
      for (const auto& [m, chosen] : {std::pair(1, 4), std::pair(5, 1), std::pair(47, 3)}) {
        const Experts choices = uneven_choices(m * chosen, 6);
        check_product(context, m, w,
                      {.activations = Activations::i8,
                       .chosen = static_cast<std::uint64_t>(chosen),
                       .experts = choices});
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(experts_take_every_other_option) {
  const Floats bias = gaussian(5 * 40, 6);
  const AnyWeights w = sample("q6_k", Order::panel, {48, 256, 5}).rows(3, 40);
  for (const Activations mode : kModesWithoutBf16) {
    for (const std::size_t m : {2, quick() ? 30 : 700}) {
      const Experts choices = uneven_choices(2 * m, 5);
      for (const char* gate : {"q6_k", "q4_1"}) {
        check_product(contexts().back(), m, w,
                      {mode, bias, m != 2, sample(gate, Order::row_major, {40, 256, 5}),
                       Gating::gelu_tanh, bias, 2, choices});
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(x_and_y_may_have_16_bits) {
  for (const Context& context : contexts()) {
    for (const Activations mode : kModes) {
      for (const std::size_t m : {1, kBatched}) {
        check_narrow_floats<Float16>(context, m, sample("q4_0", Order::panel, {19, 4352}), mode);
        check_narrow_floats<BFloat16>(context, m, sample("turbo3", Order::panel, {35, 128}), mode);
        check_narrow_floats<Float16>(context, m, sample("f32", Order::row_major, {3, 13}), mode);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_narrow_y_is_rounded_once_and_overflows_to_infinity) {
  for (const int out : {3, 24}) {
    const AnyWeights ones = weights_of("f16", out, repeated(half(kOne), out));
    const auto sum = [&](float x, std::uint16_t before) {
      std::vector<Float16> y(out, static_cast<Float16>(before));
      contexts().back().matmulWT(Floats{x}, ones, y, {.accumulate = true});
      return widened(y).back();
    };
    BOOST_TEST(sum(0x1.01p-11F, kOne) == 1 + 0x1p-10F);
    BOOST_TEST(sum(0x1p-11F, kOne) == 1);
    BOOST_TEST(sum(65519, 0) == 65504);
    BOOST_TEST(sum(65520, 0) == INFINITY);
    BOOST_TEST(sum(0x1.8p-24F, 0) == 0x1p-23F);
    BOOST_TEST(std::isnan(sum(NAN, 0)));
  }
}

BOOST_AUTO_TEST_CASE(bad_options_are_named_and_y_is_kept) {
  const Context& context = contexts().back();
  const AnyWeights w = sample("q4_0", Order::panel, {4, 32, 3});
  const Floats x(64, 1);
  Floats y(8, 7);
  const auto error = [&](const AnyWeights& of, const MatmulOptions& options) {
    return error_of([&] { context.matmulWT(x, of, y, options); });
  };
  const AnyWeights dense = w.expert(0);
  BOOST_TEST(mentions(error(w, {}), "hold 3 experts"));
  BOOST_TEST(mentions(error(w, {.chosen = 1, .experts = Experts{0, 3}}), "row 1 chooses expert 3"));
  BOOST_TEST(mentions(error(w, {.chosen = 1, .experts = Experts{-2, 0}}), "chooses expert -2"));
  BOOST_TEST(mentions(error(w, {.chosen = 1, .experts = Experts{0}}), "has 1 values"));
  BOOST_TEST(mentions(error(w, {.experts = Experts{0, 1}}), "`chosen` is 0"));
  BOOST_TEST(mentions(error(dense, {.bias = Floats(5)}), "takes 4"));
  BOOST_TEST(mentions(error(dense, {.gating = Gating::silu, .limit = 7}), "set `gate`"));
  BOOST_TEST(mentions(error(dense, {.gate = dense}), "needs a `gating`"));
  BOOST_TEST(mentions(error(dense, {.gate = w, .gating = Gating::gelu}), "[3, 4, 32]"));
  qj_matmul call = *Matmul(x, dense, y).get();
  call.x_type = QJ_FLOAT_BF16;
  BOOST_TEST(qj_matmul_wt(context.handle(), &call) == QJ_ERROR_ARGUMENT);
  BOOST_TEST(mentions(qj_last_error(), "`x16` holds the values"));
  BOOST_TEST(y == Floats(8, 7));
}

BOOST_AUTO_TEST_CASE(a_workspace_with_a_bad_choice_is_not_used) {
  const Context& context = contexts().back();
  const AnyWeights w = sample("q4_0", Order::panel, {4, 32, 3});
  const Floats x(32, 1);
  Floats y(4);
  Experts choice = {2};
  const Matmul call(x, w, y, {.chosen = 1, .experts = choice});
  Bytes workspace(context.workspace_size(call));
  context.prepare(call, workspace, 0, 1);
  choice[0] = 9;
  BOOST_TEST(mentions(error_of([&] { context.prepare(call, workspace, 0, 1); }), "expert 9"));
  BOOST_TEST(mentions(error_of([&] { context.compute(call, workspace, 0, 1); }), "not prepared"));
}

BOOST_AUTO_TEST_CASE(nothing_that_is_written_may_overlap_what_is_read) {
  const Context& context = contexts().back();
  Floats memory(4 * 64 + 4096, 1);
  const std::span all(memory);
  const auto view = [&](std::uint64_t stride) {
    return AnyWeights(Format::find("f32"), Order::row_major, {4, 32, 1, 4 * stride},
                      std::as_bytes(all.first(3 * stride + 32)));
  };
  const Floats x(32, 1);
  const auto error = [&](const AnyWeights& w, std::size_t y_at, const MatmulOptions& options = {}) {
    return error_of([&] { context.matmulWT(x, w, all.subspan(y_at, w.out()), options); });
  };
  const AnyWeights apart = view(32).prepack(Order::panel);
  BOOST_TEST(mentions(error(view(32), 40), "the weights and y overlap"));
  BOOST_TEST(mentions(error(view(32), 127), "the weights and y overlap"));
  BOOST_TEST(mentions(error(view(64), 61), "the weights and y overlap"));
  BOOST_TEST(
      mentions(error(apart, 0, {.gate = view(32), .gating = Gating::silu}), "the gate and y"));
  BOOST_TEST(mentions(error(apart, 2, {.bias = all.first(4)}), "bias and y overlap"));
  BOOST_TEST(mentions(error_of([&] { view(32).dequantize(all.subspan(100)); }), "in place"));

  const Matmul call(all.subspan(200, 32), apart, all.subspan(240, 4));
  const std::span workspace = std::as_writable_bytes(all.subspan(220));
  BOOST_TEST(mentions(error_of([&] { context.prepare(call, workspace, 0, 1); }), "x and the work"));
  BOOST_TEST(mentions(error_of([&] { context.compute(call, workspace, 0, 1); }), "y and the work"));
  BOOST_TEST(memory == Floats(memory.size(), 1));

  // Between the rows, and in rows that are left out, y touches no weight.
  BOOST_TEST(error(view(64), 60) == "no error");
  BOOST_TEST(error(view(32).rows(0, 1), 64) == "no error");
  BOOST_TEST((memory[60] == 32 && memory[64] == 32));
}

BOOST_AUTO_TEST_CASE(a_context_packs_the_same_bytes_as_one_thread) {
  const Context context({.threads = 3, .nodes = 2});
  const quantjit::Shape shape = {203, 256, 3};
  Floats values = gaussian(3 * 203 * 256, 8);
  const Format format = Format::find("q4_0");
  const auto same = [](const AnyWeights& a, const AnyWeights& b) {
    return std::ranges::equal(a.bytes(), b.bytes());
  };
  for (const Order from : kOrders) {
    const AnyWeights w = AnyWeights::quantize(format, from, shape, values);
    BOOST_TEST(same(context.quantize(format, from, shape, values), w));
    for (const Order to : kOrders) {
      BOOST_TEST(same(context.prepack(w, to), w.prepack(to)));
      BOOST_TEST(same(context.prepack(w.rows(7, 150), to), w.rows(7, 150).prepack(to)));
    }
  }
  values[(2 * 203 + 170) * 256 + 9] = values[(203 + 150) * 256 + 4] = NAN;
  BOOST_TEST(mentions(error_of([&] { context.quantize(format, Order::panel, shape, values); }),
                      "element (150, 4) of expert 1"));
}

BOOST_AUTO_TEST_SUITE_END()
