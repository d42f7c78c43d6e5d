// The wide modes and `auto`, against products of the dequantized weights in binary64.
#include <bit>
#include <cmath>

#include "dispatch/cpu/cpu.hpp"
#include "support/blocks.hpp"
#include "support/kernel_check.hpp"

using namespace test;

namespace {

constexpr std::array kWideModes = {Activations::w12a12, Activations::w8a8, Activations::w7a7};
constexpr std::size_t kSpan = 512;
constexpr std::size_t kRotation = 32;

// By the Hadamard matrix itself, made orthonormal.
std::vector<double> rotated(std::span<const float> values) {
  std::vector<double> result(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    for (std::size_t j = 0; j < kRotation; ++j) {
      const double sign = std::popcount(i % kRotation & j) % 2 == 0 ? 1 : -1;
      result[i] += sign * values[i - i % kRotation + j] / std::sqrt(double{kRotation});
    }
  }
  return result;
}

// As docs/numerics.md gives it.
double stated_bound(std::span<const float> x, std::span<const float> w, double steps) {
  const auto magnitude = [](double value) { return std::abs(value); };
  double bound = 0;
  for (std::size_t start = 0; start < x.size(); start += kSpan) {
    const std::size_t count = std::min(kSpan, x.size() - start);
    const std::vector u = rotated(w.subspan(start, count));
    const std::vector v = rotated(x.subspan(start, count));
    const double a = std::abs(std::ranges::max(u, {}, magnitude)) / (2 * steps);
    const double b = std::abs(std::ranges::max(v, {}, magnitude)) / (2 * steps);
    for (std::size_t i = 0; i < count; ++i)
      bound += std::abs(u[i]) * b + std::abs(v[i]) * a + a * b;
  }
  return bound;
}

double exact_dot(std::span<const float> x, std::span<const float> w) {
  double sum = 0;
  for (std::size_t i = 0; i < x.size(); ++i) sum += double{x[i]} * w[i];
  return sum;
}

// The root mean square of the error, over that of the exact product.
double noise(const Context& context, const Floats& x, const AnyWeights& w, Activations mode) {
  const Floats exact = multiply(context, x, w, Activations::f32);
  const Floats y = multiply(context, x, w, mode);
  double squares = 0;
  for (std::size_t i = 0; i < y.size(); ++i) squares += std::pow(y[i] - exact[i], 2);
  return std::sqrt(squares / exact_dot(exact, exact));
}

AnyWeights gaussian_weights(const char* format, std::uint64_t out, std::uint64_t in) {
  return AnyWeights::quantize(Format::find(format), Order::panel, {out, in}, gaussian(out * in, 3));
}

Activations served(const Context& context, const char* format, std::uint64_t m) {
  const AnyWeights w = random_weights(Format::find(format), 16, 256);
  return static_cast<Activations>(context.kernel(w, m, Activations::automatic).activations);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(wide)

BOOST_AUTO_TEST_CASE(products_keep_the_stated_bound_with_a_short_last_span) {
  constexpr std::size_t kOut = 5;
  constexpr std::size_t kIn = 1280;
  const Floats x = gaussian(kBatched * kIn, 1);
  for (const char* format : {"q4_1", "q6_k", "iq2_xs", "f16"}) {
    const AnyWeights weights = random_weights(Format::find(format), kOut, kIn);
    const Floats w = weights.dequantize();
    for (const Activations mode : kWideModes) {
      for (const Context& context : contexts()) {
        const Floats y = multiply(context, x, weights, mode);
        for (std::size_t i = 0; i < y.size(); i += 7) {
          const std::span of_x = std::span(x).subspan(i / kOut * kIn, kIn);
          const std::span of_w = std::span(w).subspan(i % kOut * kIn, kIn);
          BOOST_TEST(std::abs(y[i] - exact_dot(of_x, of_w)) <=
                     stated_bound(of_x, of_w,
                                  mode == Activations::w12a12 ? 2047
                                  : mode == Activations::w8a8 ? 127
                                                              : 63));
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(gaussian_values_get_the_noise_of_their_steps_and_outliers_less_than_in_i8) {
  const AnyWeights w = gaussian_weights("q4_k", 32, 1024);
  Floats x = gaussian(kBatched * 1024, 2);
  const Context& context = contexts().back();
  BOOST_TEST(noise(context, x, w, Activations::w12a12) < 0.0008);
  BOOST_TEST(noise(context, x, w, Activations::w8a8) < 0.012);
  BOOST_TEST(noise(context, x, w, Activations::w7a7) < 0.024);
  for (std::size_t i = 5; i < x.size(); i += 256) x[i] = 40;
  BOOST_TEST(noise(context, x, w, Activations::w8a8) < noise(context, x, w, Activations::i8) / 2);
}

BOOST_AUTO_TEST_CASE(batches_have_the_same_bits_on_any_isa_thread_count_and_order,
                     *boost::unit_test::precondition(has_avx2)) {
  const Context threaded({.threads = 3});
  for (const auto& [format, in] : {std::pair("q4_0", 4704), {"f32", 1111}, {"turbo3", 640}}) {
    const AnyWeights w = random_weights(Format::find(format), 70, in);
    const Floats x = gaussian(40 * in, 4);
    for (const Activations mode : kWideModes) {
      const Floats y = multiply(threaded, x, w, mode);
      const Floats last(y.end() - kBatched * 70, y.end());
      for (const Context& context : std::span(contexts()).subspan(1)) {
        for (const Order order : kOrders) {
          BOOST_TEST(same_bits(
              multiply(context, std::span(x).last(kBatched * in), w.prepack(order), mode), last));
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_span_of_zeros_adds_nothing) {
  const Floats values = gaussian(kSpan, 8);
  const auto weights = [](const Floats& row) {
    return AnyWeights::quantize(Format::find("f16"), Order::panel, {1, row.size()}, row);
  };
  const Floats x = repeated(values + values + Floats(kSpan), kBatched);
  for (const Context& context : contexts()) {
    for (const Activations mode : kWideModes) {
      BOOST_TEST(same_bits(multiply(context, x, weights(values + Floats(kSpan) + values), mode),
                           multiply(context, repeated(values, kBatched), weights(values), mode)));
    }
  }
}

// One value in each rotation makes all of its codes extreme.
BOOST_AUTO_TEST_CASE(the_largest_sums_do_not_overflow) {
  for (const float sign : {1.0F, -1.0F}) {
    Floats row(kSpan);
    for (std::size_t i = 0; i < kSpan; i += kRotation) row[i] = 1;
    const AnyWeights w = AnyWeights::quantize(Format::find("f16"), Order::panel, {1, kSpan}, row);
    for (float& value : row) value *= sign;
    for (const Context& context : contexts()) {
      for (const Activations mode : kWideModes) {
        BOOST_TEST(multiply(context, repeated(row, kBatched), w, mode).back() == 16 * sign,
                   boost::test_tools::tolerance(1e-6F));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(experts_give_what_each_gives_alone) {
  constexpr std::size_t kRows = 2 * kBatched + 1;
  constexpr std::size_t kIn = 800;
  const AnyWeights w = AnyWeights::random(Format::find("q5_1"), Order::panel, {32, kIn, 3}, 5);
  const Floats x = gaussian(kRows * kIn, 6);
  std::vector<std::int32_t> experts(kRows, 2);
  std::fill_n(experts.begin(), kBatched, 0);
  experts.back() = 1;
  for (const Context& context : contexts()) {
    for (const Activations mode : kWideModes) {
      Floats y(kRows * 32);
      context.matmulWT(x, w, y, {.activations = mode, .chosen = 1, .experts = experts});
      const auto alone = [&](int expert, std::size_t first, std::size_t count) {
        return multiply(context, std::span(x).subspan(first * kIn, count * kIn), w.expert(expert),
                        mode);
      };
      BOOST_TEST(same_bits(
          y, alone(0, 0, kBatched) + alone(2, kBatched, kBatched) + alone(1, kRows - 1, 1)));
    }
  }
}

BOOST_AUTO_TEST_CASE(auto_rounds_only_what_a_format_hides) {
  for (const Context& context : contexts()) {
    const auto isa = static_cast<qj::Isa>(context.info().isa);
    if (isa == qj::Isa::amx) continue;  // a race decides there, which its own suite tests
    const bool has_vnni = qj::Target(isa).has_vnni();
    const bool has_bfloats = qj::host_cpu().target(isa).has(qj::kAvx512Bf16);
    BOOST_TEST_INFO_SCOPE(qj::isa_name(isa));
    BOOST_TEST((served(context, "q4_k", 1) == Activations::i8));
    BOOST_TEST((served(context, "q8_0", 512) == Activations::i8));
    BOOST_TEST((served(context, "f16", 24) == Activations::f32));
    BOOST_TEST((served(context, "f32", 512) == Activations::f32));
    BOOST_TEST((served(context, "f16", 512) == Activations::w12a12) == (isa != qj::Isa::scalar));
    BOOST_TEST(
        (served(context, "bf16", 24) == (has_bfloats ? Activations::bf16 : Activations::f32)));
    for (const char* format : {"q4_0", "q4_k", "q6_k"}) {
      BOOST_TEST(
          (served(context, format, 512) == (has_vnni ? Activations::w8a8 : Activations::i8)));
    }
    // On Zen 5, only a matrix that widens may take seven bits.
    const AnyWeights w = random_weights(Format::find("q4_k"), 528, 256);
    const auto mode =
        static_cast<Activations>(context.kernel(w, 128, Activations::automatic).activations);
    BOOST_TEST((mode == Activations::w7a7) == (has_vnni && qj::host_cpu().core == qj::Core::zen5));
    const Floats x = gaussian(128 * 256, 7);
    BOOST_TEST(
        same_bits(multiply(context, x, w, Activations::automatic), multiply(context, x, w, mode)));
    const AnyWeights narrowing = random_weights(Format::find("q3_k"), 16, 256);
    BOOST_TEST(context.kernel(narrowing, 512, Activations::automatic).activations !=
               QJ_ACTIVATIONS_W7A7);
  }
}

BOOST_AUTO_TEST_CASE(auto_keeps_one_mode_through_a_long_batch) {
  const AnyWeights w = random_weights(Format::find("q4_0"), 3, 32);
  const Context& context = contexts().back();
  for (const std::size_t m : {1200, 1600}) {
    const Floats y = multiply(context, repeated(gaussian(32, 9), m), w, Activations::automatic);
    BOOST_TEST(same_bits(y, repeated(Floats(y.begin(), y.begin() + 3), m)));
  }
}

BOOST_AUTO_TEST_CASE(auto_rotates_no_padding_into_a_row) {
  const Format format = Format::parse(R"toml(
version = 1
name = "nibbles"
block_weights = 2
block_bytes = 1
value = "q - 8"
field.q = { bits = [{ byte = 0, width = 4, repeat = [[2, 4]] }] }
)toml");
  const AnyWeights w = random_weights(format, 16, 258);
  BOOST_TEST(contexts().back().kernel(w, 512, Activations::automatic).activations !=
             QJ_ACTIVATIONS_W8A8);
}

BOOST_AUTO_TEST_SUITE_END()
