// Properties that the kernels of every built-in format have.
#include <cmath>
#include <map>

#include "dispatch/cpu/cpu.hpp"
#include "support/kernel_check.hpp"

using namespace test;

namespace {

void for_each_format(const std::function<void(const Format&, const qj_format_info&)>& check) {
  for (const std::string& name : Format::names()) {
    BOOST_TEST_INFO_SCOPE(name);
    const Format format = Format::find(name);
    check(format, format.info());
  }
}

// An odd number of blocks, with at least `weights` in all.
std::uint64_t odd_width(const qj_format_info& info, std::uint64_t weights) {
  return (weights / info.in_multiple | 1) * info.in_multiple;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(kernels)

BOOST_AUTO_TEST_CASE(match_the_interpreter) {
  for_each_format([](const Format& format, const qj_format_info& info) {
    const std::uint64_t in = odd_width(info, quick() ? 70 : 700);
    check_kernels(random_weights(format, 37, in), gaussian(kBatched * in, 1), {1, kBatched});
    if (quick()) return;
    check_kernels(random_weights(format, 3, info.in_multiple), gaussian(7 * info.in_multiple, 2),
                  {1, 2, 3, 7});
    check_kernels(random_weights(format, 32, 256), gaussian(24 * 256, 3), {1, 4, 16, 24});
  });
}

BOOST_AUTO_TEST_CASE(match_across_cache_blocks) {
  for (const char* name : {"q5_1", "q6_k", "f16"}) {
    const Format format = Format::find(name);
    const std::uint64_t in = odd_width(format.info(), 2600);
    check_kernels(random_weights(format, 301, in), gaussian(kBatched * in, 4), {1, kBatched});
    check_kernels(random_weights(format, 21, 256), gaussian(1100 * 256, 5), {2, 1100});
    check_kernels(random_weights(format, 4203, 256), gaussian(2 * 256, 6), {1, 2});
  }
}

BOOST_AUTO_TEST_CASE(a_one_hot_x_returns_each_weight_exactly) {
  for_each_format([](const Format& format, const qj_format_info& info) {
    if (info.rotation == 0) check_one_hot(random_weights(format, 17, odd_width(info, 70)));
  });
}

// Rows of one repeated byte reach the extreme codes and sub-scales together.
BOOST_AUTO_TEST_CASE(extreme_codes_do_not_saturate) {
  for_each_format([](const Format& format, const qj_format_info& info) {
    if (info.i8_group == 0) return;
    const AnyWeights sample = random_weights(format, 1, 256);
    Floats x(kBatched * 256, 127);
    std::fill_n(x.begin() + 256, 256, -127);
    std::fill_n(x.begin() + 512 + 1, 255, -120);  // with 127: the extremes of a split activation
    for (const int fill : {0x00, 0x77, 0x7F, 0x80, 0x88, 0xFF}) {
      // Each byte keeps the fill unless that makes a scale zero, huge or NaN.
      Bytes bytes(sample.bytes().begin(), sample.bytes().end());
      const AnyWeights weights(format, Order::row_major, {1, 256}, bytes);
      for (std::byte& byte : bytes) {
        const std::byte before = std::exchange(byte, static_cast<std::byte>(fill));
        const Floats values = weights.dequantize();
        if (!std::ranges::all_of(values, [](float v) { return std::abs(v) < 1e9F; }) ||
            std::ranges::none_of(values, [](float v) { return std::abs(v) > 1e-6F; })) {
          byte = before;
        }
      }
      check_kernels(weights, x, {3, kBatched});
    }
  });
}

// The largest products are 255, which a batched kernel may keep in a byte, and 256.
BOOST_AUTO_TEST_CASE(scaled_codes_fit_their_bytes) {
  const std::string descriptor = R"(
      version = 1
      name = "scaled"
      block_weights = 32
      block_bytes = 19
      value = "d * PRODUCT"
      [field]
      d = { type = "f16", bits = [{ byte = 0, width = 16 }] }
      s = { bits = [{ byte = 2, width = 4, repeat = [[2, 4]] }] }
      q = { bits = [{ byte = 3, width = 4, repeat = [[32, 4]] }] })";
  for (const char* product : {"(s + 2) * q", "(s + 2) * (q - 7)", "(-2 - s) * q",
                              "(s + 1) * (q + 1)", "(s + 1) * (q - 16)"}) {
    BOOST_TEST_INFO_SCOPE(product);
    const Format format = Format::parse(replaced(descriptor, "PRODUCT", product));
    BOOST_TEST(format.info().i8_group == 32);
    check_kernels(random_weights(format, 33, 256), gaussian(kBatched * 256, 7), {1, kBatched});
  }
}

// Direct kernels take what holds for a run of weights out of their sums, where that is safe.
BOOST_AUTO_TEST_CASE(factored_sums_keep_exact_weights_and_the_range_of_floats) {
  const std::string descriptor = R"(
      version = 1
      name = "factored"
      block_weights = 32
      block_bytes = 31
      value = "VALUE"
      [field]
      d = { type = "f32", bits = [{ byte = 0, width = 32 }] }
      m = { type = "f16", bits = [{ byte = 4, width = 16 }] }
      s = { bits = [{ byte = 6, width = 4, repeat = [[2, 4]] }] }
      minus = { bits = [{ byte = 7, width = 1, repeat = [[32, 1]] }] }
      q = { bits = [{ byte = 11, width = 5, repeat = [[32, 5]] }] })";
  for (const char* value : {"d * (q - s) + m * 0 * minus", "m - d * s * q * (1 - 2 * minus)",
                            "d * (s - (q + 32 * minus)) - m", "d * (s * (q - 32 * minus)) + m",
                            "(q * 0.25 + minus) * (d * s) - m", "(d * q + m) * (1 - 2 * minus) * s",
                            "d * (m * (s * (q + 32 * minus)))"}) {
    BOOST_TEST_INFO_SCOPE(value);
    const AnyWeights weights =
        random_weights(Format::parse(replaced(descriptor, "VALUE", value)), 17, 96);
    check_one_hot(weights);
    Floats x = gaussian(3 * 96, 7);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] *= std::array{1e-30F, 1.0F, 1e33F}[i / 96];
    check_kernels(weights, x, {3});
  }
}

BOOST_AUTO_TEST_CASE(bf16_keeps_its_error_bound_and_says_where_it_is_exact) {
  const Context& context = contexts().back();
  const bool rounds =
      context.info().isa == QJ_ISA_SCALAR ||
      qj::host_cpu().target(static_cast<qj::Isa>(context.info().isa)).has(qj::kAvx512Bf16);
  for (const char* name : {"f16", "bf16", "f32", "f8_e4m3", "q4_k"}) {
    const AnyWeights weights = random_weights(Format::find(name), 9, 512);
    const Floats w = weights.dequantize();
    const Floats x = gaussian(kBatched * 512, 7);
    const Floats y = multiply(context, x, weights, Activations::bf16);
    for (std::size_t i = 0; i < y.size(); ++i) {
      double exact = 0;
      double size = 0;
      for (std::size_t k = 0; k < 512; ++k) {
        const double term = double{x[i / 9 * 512 + k]} * w[i % 9 * 512 + k];
        exact += term;
        size += std::abs(term);
      }
      BOOST_TEST(std::abs(y[i] - exact) <= size / 127, name);
    }
    const qj_kernel_info kernel = context.kernel(weights, kBatched, Activations::bf16);
    BOOST_TEST(kernel.activations == (rounds ? QJ_ACTIVATIONS_BF16 : QJ_ACTIVATIONS_F32));
    BOOST_TEST(same_bits(y, multiply(context, x, weights, Activations::f32)) == !rounds);
    if (!rounds) BOOST_TEST(mentions(kernel.reason, "AVX-512 BF16"));
  }
}

// Rounding moves an activation by at most 1/254 of its group's largest.
BOOST_AUTO_TEST_CASE(i8_keeps_its_error_bound) {
  for_each_format([](const Format& format, const qj_format_info& info) {
    if (info.i8_group == 0 || info.rotation != 0) return;
    const AnyWeights weights = random_weights(format, 9, 512);
    const Floats w = weights.dequantize();
    for (const float size : {1e-30F, 1.0F, 1e28F}) {
      Floats x = gaussian(512, 7);
      for (std::size_t i = 0; i < x.size(); ++i) x[i] *= i % 97 == 0 ? 300 * size : size;
      const Floats y = multiply(contexts().back(), x, weights, Activations::i8);
      for (std::size_t o = 0; o < y.size(); ++o) {
        double exact = 0;
        double bound = 0;
        for (std::size_t i = 0; i < x.size(); ++i) {
          const auto [low, high] =
              std::ranges::minmax(std::span(x).subspan(i - i % info.i8_group, info.i8_group));
          exact += double{x[i]} * w[o * 512 + i];
          bound += std::max(-low, high) / 254.0 * std::abs(w[o * 512 + i]);
        }
        BOOST_TEST(std::abs(y[o] - exact) <= bound);
      }
    }
  });
}

BOOST_AUTO_TEST_CASE(a_nan_or_infinity_in_x_stays_in_its_row) {
  for_each_format([](const Format& format, const qj_format_info& /*info*/) {
    const AnyWeights weights = random_weights(format, 5, 256);
    for (const std::size_t m : {4, kBatched}) {
      const Floats clean = gaussian(m * 256, 8);
      Floats x = clean;
      x[256 + 9] = NAN;
      x[512 + 200] = -INFINITY;
      for (const Context& context : contexts()) {
        for (const Activations mode : kModes) {
          if (!is_its_turn(format, Order::row_major, mode)) continue;
          const Floats expected = multiply(context, clean, weights, mode);
          const Floats y = multiply(context, x, weights, mode);
          bool as_expected = true;
          for (std::size_t i = 0; i < y.size(); ++i) {
            as_expected &= i / 5 == 1 || i / 5 == 2 ? !std::isfinite(y[i]) : y[i] == expected[i];
          }
          BOOST_TEST(as_expected);
        }
      }
    }
  });
}

// Bytes of 0xFF make most kinds of float a NaN, and those of 0x7C and 0x7F are huge.
BOOST_AUTO_TEST_CASE(a_nan_or_infinity_in_the_weights_stays_in_its_column) {
  for_each_format([](const Format& format, const qj_format_info& info) {
    const std::uint64_t in = odd_width(info, 70);
    const AnyWeights clean = random_weights(format, 19, in);
    Bytes bytes(clean.bytes().begin(), clean.bytes().end());
    const std::map<std::size_t, int> poison = {{0, 0xFF}, {7, 0x7C}, {17, 0x7F}};
    for (const auto& [row, byte] : poison) {
      std::fill_n(&bytes[row * bytes.size() / 19], bytes.size() / 19, static_cast<std::byte>(byte));
    }
    for (const Order order : kOrders) {
      const AnyWeights poisoned =
          AnyWeights(format, Order::row_major, {19, in}, bytes).prepack(order);
      for (const Context& context : contexts()) {
        for (const Activations mode : kModes) {
          if (!is_its_turn(format, order, mode)) continue;
          for (const std::size_t m : {1, kBatched}) {
            const Floats x = gaussian(m * in, 8);
            const Floats expected = multiply(context, x, clean, mode);
            Floats y = multiply(context, x, poisoned, mode);
            if (std::isnan(poisoned.get(0, 0))) BOOST_TEST(std::isnan(y[0]));
            for (std::size_t i = 0; i < y.size(); ++i)
              y[i] = poison.contains(i % 19) ? expected[i] : y[i];
            BOOST_TEST(same_bits(y, expected));
          }
        }
      }
    }
  });
}

BOOST_AUTO_TEST_CASE(integer_modes_have_the_same_bits_at_any_batch_size_and_in_any_order) {
  for_each_format([](const Format& format, const qj_format_info& info) {
    const AnyWeights weights = AnyWeights::random(format, Order::panel, {48, 1024}, 9);
    const Floats x = gaussian(512 * 1024, 9);
    for (const Context& context : std::span(contexts()).subspan(1)) {
      for (const Activations mode : {Activations::i8, Activations::i16}) {
        if (!is_its_turn(format, Order::panel, mode)) continue;
        if (mode == Activations::i16 &&
            context.kernel(weights, 512, mode).activations != QJ_ACTIVATIONS_I16)
          continue;
        const auto last_row = [&](const AnyWeights& w, std::size_t m) {
          const Floats y = multiply(context, std::span(x).last(m * 1024), w, mode);
          return Floats(y.end() - 48, y.end());
        };
        const Floats alone = last_row(weights, 1);
        for (const std::size_t m : {2, 5, 8, 33, 512})
          BOOST_TEST(same_bits(last_row(weights, m), alone), info.name << ", M = " << m);
        for (const Order order : kOrders)
          BOOST_TEST(same_bits(last_row(weights.prepack(order), 1), alone));
      }
    }
  });
}

BOOST_AUTO_TEST_SUITE_END()
