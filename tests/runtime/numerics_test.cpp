// Small products with known answers, each of a kind that other engines got wrong.
#include <xmmintrin.h>

#include <cfloat>
#include <cmath>

#include "support/blocks.hpp"
#include "support/zero_pages.hpp"

using namespace test;

namespace {

// On every ISA and order, alone and in a batch.
void expect(const AnyWeights& weights, const Floats& x, const Floats& y,
            std::span<const Activations> modes = kModesWithoutBf16) {
  for (const Context& context : contexts()) {
    for (const Order order : kOrders) {
      const AnyWeights packed = weights.prepack(order);
      for (const Activations mode : modes) {
        for (const int m : {1, quick() ? kBatched : 64}) {
          BOOST_TEST_INFO(context.kernel(packed, m, mode).name);
          BOOST_TEST(multiply(context, repeated(x, m), packed, mode) == repeated(y, m),
                     boost::test_tools::per_element());
        }
      }
    }
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(numerics)

BOOST_AUTO_TEST_CASE(block_sums_do_not_overflow_a_half) {
  const AnyWeights ones = weights_of("q4_1", 1, half(kOne) + half(kOne) + filled(16, 0));
  expect(ones, Floats(32, 4064), {130048});
  expect(ones, Floats(32, 127 * 0x1p17F), {532676608});
}

BOOST_AUTO_TEST_CASE(wide_codes_do_not_saturate) {
  expect(weights_of("q8_0", 1, q8_block(127)), Floats(32, 127), {516128});
  expect(weights_of("q8_0", 1, q8_block(-128)), Floats(32, -127), {520192});
  expect(weights_of("iq4_nl", 1, half(kOne) + filled(16, 0xFF)), Floats(32, 127), {459232});
}

BOOST_AUTO_TEST_CASE(the_largest_and_smallest_activations_stay_finite) {
  const AnyWeights tiny = weights_of("q4_1", 1, half(0x0001) + half(0) + filled(16, 0x11));
  expect(tiny, Floats(32, 127 * 0x1p121F), {4064 * 0x1p97F});
  expect(weights_of("q8_0", 1, q8_block(1)), Floats(32, 127 * FLT_MIN), {4064 * FLT_MIN});
  for (const Context& context : contexts()) {
    BOOST_TEST(
        multiply(context, Floats(32, FLT_MAX), tiny, Activations::i8)[0] == FLT_MAX * 0x1p-19F,
        boost::test_tools::tolerance(1e-6F));
    BOOST_TEST(multiply(context, Floats(32, FLT_TRUE_MIN), tiny, Activations::i8)[0] == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_block_of_zero_activations_adds_nothing) {
  const AnyWeights ones = weights_of("q8_0", 1, q8_block(1) + q8_block(1));
  expect(ones, Floats(32, 0) + Floats(32, 127), {4064});
  const Floats zeros(64, 0);
  for (const Context& context : contexts()) {
    Floats y = {NAN};
    const quantjit::Matmul call(zeros, ones, y, Activations::i8);
    Bytes workspace = filled(context.workspace_size(call), 0xFF);
    context.prepare(call, workspace, 0, 1);
    context.compute(call, workspace, 0, 1);
    BOOST_TEST(y[0] == 0);
  }
}

BOOST_AUTO_TEST_CASE(an_outlier_erases_its_neighbours_only_in_i8) {
  const AnyWeights weights = weights_of(
      "q8_0", 2,
      half(kOne) + filled(1, 0) + filled(31, 1) + half(0x2400) + filled(1, 1) + filled(31, 0));
  const Floats x = Floats{1000} + Floats(31, 1);
  expect(weights, x, {31, 15.625}, std::array{Activations::f32});
  for (const Context& context : contexts()) {
    const Floats y = multiply(context, x, weights, Activations::i8);
    BOOST_TEST(y[0] == 0);
    BOOST_TEST(y[1] == 15.625F, boost::test_tools::tolerance(1e-6F));
    BOOST_TEST(context.kernel(weights, 1, Activations::i8).activations == QJ_ACTIVATIONS_I8);
  }
}

BOOST_AUTO_TEST_CASE(i16_keeps_its_bound_and_a_hundredth_of_the_error_of_i8) {
  Floats x = gaussian(1024, 4);
  for (std::size_t i = 5; i < x.size(); i += 97) x[i] *= 50;
  const float largest = std::abs(std::ranges::max(x, {}, [](float v) { return std::abs(v); }));
  for (const std::string& name : Format::names()) {
    const Format format = Format::find(name);
    const AnyWeights weights = AnyWeights::random(format, Order::panel, {48, 1024}, 4);
    const Floats values = weights.dequantize();
    const auto product = [&](Activations mode) {
      return multiply(contexts().back(), x, weights, mode);
    };
    const Floats exact = product(Activations::f32);
    const Floats coarse = product(Activations::i8);
    const Floats fine = product(Activations::i16);
    double coarse_error = 0;
    double fine_error = 0;
    for (std::size_t row = 0; row < exact.size(); ++row) {
      coarse_error += std::abs(coarse[row] - exact[row]);
      fine_error += std::abs(fine[row] - exact[row]);
      double size = 0;
      for (const float value : std::span(values).subspan(row * 1024, 1024)) size += std::abs(value);
      BOOST_TEST(std::abs(fine[row] - exact[row]) <= size * largest / (254 * 254), name);
    }
    BOOST_TEST(100 * fine_error <= coarse_error, name);
  }
}

BOOST_AUTO_TEST_CASE(subnormal_scales_survive_the_callers_flush_to_zero) {
  const AnyWeights small_half = weights_of("q8_0", 1, half(0x0001) + filled(32, 1));
  const AnyWeights small_power = weights_of("mxfp4", 1, filled(1, 0) + filled(16, 0x22));
  const unsigned normal = _mm_getcsr();
  constexpr unsigned kFlushAndRoundUp = 0x8040 | 0x4000;
  for (const unsigned mode : {normal, normal | kFlushAndRoundUp}) {
    _mm_setcsr(mode);
    expect(small_half, Floats(32, 127), {4064 * 0x1p-24F});
    expect(small_power, Floats(32, 127), {4064 * 0x1p-127F});
    BOOST_TEST((_mm_getcsr() >> 6) == (mode >> 6));
  }
  _mm_setcsr(normal);
}

BOOST_AUTO_TEST_CASE(every_byte_of_the_small_float_types_decodes_alike) {
  expect(weights_of("mxfp4", 1, filled(1, 104) + filled(16, 0x22)), Floats(32, 127),
         {4064 * 0x1p-23F});
  BOOST_TEST(weights_of("nvfp4", 1, filled(4, 1) + filled(32, 0x22)).get(0, 0) == 0x1p-9F);

  Bytes bytes;
  for (int byte = 0; byte < 256; ++byte) bytes.push_back(static_cast<std::byte>(byte));
  for (const std::string type :
       {"\"e4m3\"", "\"e5m2\"", "\"ue4m3\"", "\"power-of-two\"\nw.bias = 128",
        "\"power-of-two\"\nw.bias = 127"}) {
    const Format format = Format::parse(
        "version = 1\nname = \"byte\"\nblock_weights = 1\nblock_bytes = 1\nvalue = \"w\"\n"
        "[field]\nw.bits = [{ byte = 0, width = 8 }]\nw.type = " +
        type);
    const AnyWeights weights(format, Order::row_major, {256, 1}, bytes);
    const Floats values = weights.dequantize();
    for (const Context& context : contexts()) {
      const Floats y = multiply(context, Floats{1}, weights, Activations::f32);
      const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
      BOOST_TEST(std::ranges::equal(y, values, same), type);
    }
    if (type == "\"e4m3\"")
      BOOST_TEST((values[1] == 0x1p-9F && values[0xFE] == -448 && std::isnan(values[0x7F])));
    if (type == "\"e5m2\"")
      BOOST_TEST((values[1] == 0x1p-16F && values[0x7B] == 57344 && std::isinf(values[0x7C])));
  }
}

BOOST_AUTO_TEST_CASE(every_byte_of_an_8_bit_scale_multiplies_as_it_decodes) {
  Bytes exponents;
  Bytes small_floats;
  for (int byte = 0; byte < 256; ++byte) {
    exponents = exponents + filled(1, byte) + filled(16, 0x22);
    small_floats = small_floats + filled(4, byte) + filled(32, 0x22);
  }
  for (const AnyWeights& weights :
       {weights_of("mxfp4", 256, exponents), weights_of("nvfp4", 256, small_floats)}) {
    const Floats x(weights.in(), 127);
    expect(weights, x, multiply(contexts().front(), x, weights, Activations::f32));
  }
}

BOOST_AUTO_TEST_CASE(a_nan_scale_stays_in_its_output) {
  const AnyWeights weights =
      weights_of("q8_0", 3, q8_block(1) + half(0x7E00) + filled(32, 1) + q8_block(2));
  for (const Context& context : contexts()) {
    for (const Order order : kOrders) {
      for (const Activations mode : kUnrotatedModes) {
        const Floats y = multiply(context, Floats(32, 127), weights.prepack(order), mode);
        BOOST_TEST((y[0] == 4064 && std::isnan(y[1]) && y[2] == 8128));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(scales_land_on_their_own_sub_blocks) {
  Bytes block = half(kOne) + half(kOne);
  for (const int byte : {1, 2, 3, 4, 8, 7, 6, 5, 0x45, 0x36, 0x27, 0x18})
    block = block + filled(1, byte);
  const AnyWeights weights = weights_of("q4_k", 1, block + filled(128, 0x11));
  for (int j = 0; j < 256; j += quick() ? 31 : 1) {
    Floats x(256);
    x[j] = 127;
    const int sub_block = j / 32;
    expect(weights, x, {127.0F * static_cast<float>(2 * sub_block - 7)});
  }
}

BOOST_AUTO_TEST_CASE(pointers_need_no_alignment) {
  for (const std::size_t offset : {1, 2, 129, 257}) {
    for (const Order order : kOrders) {
      Bytes buffer(offset + 16 * 34);
      const AnyWeights weights =
          weights_of("q8_0", 1, q8_block(1)).prepack(order, std::span(buffer).subspan(offset));
      for (const Context& context : contexts()) {
        for (const Activations mode : kUnrotatedModes) {
          for (const int m : {1, 64}) {
            const Floats x(1 + 32 * m, 127);
            Floats y(1 + m);
            context.matmulWT(std::span(x).subspan(1), weights, std::span(y).subspan(1), mode);
            BOOST_TEST((y == Floats{0} + Floats(m, 4064)));
          }
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(offsets_into_the_weights_have_64_bits) {
  constexpr quantjit::Shape kHuge = {.out = 1100000, .in = 4096};
  const Format format = Format::find("q8_0");
  const Bytes last_rows = filled(15 * 128 * 34, 0) + repeated(q8_block(1), 128);
  for (const Order order : kOrders) {
    const ZeroPages<std::byte> pages(format.packed_size(order, kHuge));
    const std::span bytes = pages.values();
    if (order == Order::input_major) {
      for (std::uint64_t block = 1; block <= 128; ++block) {
        std::ranges::copy(q8_block(1), &bytes[34 * (block * kHuge.out - 1)]);
      }
    } else {
      weights_of("q8_0", 16, last_rows).prepack(order, bytes.last(last_rows.size()));
    }
    const AnyWeights all(format, order, kHuge, bytes);
    const auto check = [&](const Context& context, const AnyWeights& w, int m, Activations mode) {
      const Floats expected = repeated(Floats(w.out() - 1) + Floats{520192}, m);
      BOOST_TEST((multiply(context, Floats(m * 4096, 127), w, mode) == expected));
    };
    for (const Context& context : contexts()) {
      for (const Activations mode : kUnrotatedModes) {
        for (const int m : {1, kBatched}) check(context, all.rows(kHuge.out - 40, 40), m, mode);
      }
    }
    // The interpreter would take minutes over all rows.
    if (contexts().size() > 1 && !quick()) check(contexts().back(), all, 1, Activations::i8);
  }
}

BOOST_AUTO_TEST_CASE(offsets_into_x_and_y_have_64_bits) {
  const AnyWeights ones = weights_of("q8_0", 1, q8_block(1));
  for (const std::uint64_t m : {2, kBatched}) {
    // Each row holds x, and then y.
    const std::uint64_t stride = (std::uint64_t{1} << 32) / (m - 1) + 1;
    const ZeroPages<float> pages((m - 1) * stride + 33);
    const std::span rows = pages.values();
    std::ranges::fill(rows.last(33), 127);
    for (const Context& context : contexts()) {
      for (const Activations mode : kUnrotatedModes) {
        rows.back() = NAN;
        context.matmulWT({m, rows, stride, ones, rows.subspan(32), stride, mode});
        BOOST_TEST(rows.back() == 4064);
      }
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
