// Formats with selectors, sign bits and several scales; what a format keeps; and shapes that do not
// fit.
#include <fmt/format.h>

#include <cmath>
#include <thread>

#include "formats/descriptor/catalog.hpp"
#include "formats/descriptor/descriptor.hpp"
#include "formats/quantize/method.hpp"
#include "support/custom_format.hpp"
#include "support/helpers.hpp"

using namespace test;

namespace {

double gaussian_rmse(const Format& format, std::uint64_t count = 4096) {
  const quantjit::Shape shape{.out = count / 512, .in = 512};
  const Floats values = gaussian(count, 1);
  const Floats decoded = AnyWeights::quantize(format, Order::row_major, shape, values).dequantize();
  double sum = 0;
  for (std::size_t i = 0; i < values.size(); ++i) sum += std::pow(decoded[i] - values[i], 2);
  return std::sqrt(sum / static_cast<double>(values.size()));
}

// `richer` has a further field, one code of which makes it `simpler`.
double check_gains(const std::string& simpler, const std::string& richer,
                   std::vector<FieldSpec> fields, const FieldSpec& further, double share = 1) {
  // A share is a matter of statistics, and needs more weights than "no worse" does.
  const std::uint64_t count = share < 1 ? 4096 : 1024;
  const double without = gaussian_rmse(custom(simpler, fields, 256), count);
  fields.push_back(further);
  const double with = gaussian_rmse(custom(richer, fields, 256), count);
  BOOST_TEST_MESSAGE(richer << ": RMSE " << with << ", and without " << further.name << " "
                            << without);
  BOOST_TEST(with <= share * without,
             richer << " loses " << with << ", " << simpler << " " << without);
  return with;
}

const FieldSpec kIq2{"q", 2, 256, "table = [-31, -13, 1, 17]"};
const FieldSpec kIq3{"q", 3, 256, "table = [-63, -40, -23, -10, 1, 13, 28, 47]"};
const FieldSpec kIq4{"q", 4, 256, "table = 'iq4_values'"};

std::string shape_error(const char* name, std::uint64_t out, std::uint64_t in) {
  return error_of([&] {
    AnyWeights::quantize(Format::find(name), Order::row_major, {out, in}, Floats(out * in));
  });
}

}  // namespace

BOOST_AUTO_TEST_SUITE(quantize_search)

BOOST_AUTO_TEST_CASE(a_bit_that_raises_the_levels_pays) {
  const FieldSpec raised{"raised", 1, 16};
  const double iq4_k = check_gains("d * (s - 32) * q", "d * (s - 32) * (q + 4 * raised)",
                                   {half("d"), {"s", 6, 16}, kIq4}, raised, 0.95);
  BOOST_TEST(iq4_k <= 0.075);
  check_gains("d * (s - 8) * q", "d * (s - 8) * (q + 5 * raised)", {half("d"), {"s", 4, 16}, kIq2},
              raised, 0.96);
  check_gains("d * (2 * s + 1) * (1 - 2 * minus) * q",
              "d * (2 * s + 1) * (1 - 2 * minus) * (q + 4 * raised)",
              {half("d"), {"s", 4, 16}, {"minus", 1, 16}, kIq3}, raised, 0.95);
  check_gains("d * s * (q - 32)", "d * s * (q - 32 + 0.5 * raised)",
              {half("d"), typed("s", "int", 8, 16), {"q", 6, 256}}, raised, 0.97);
  check_gains("r * (2 * s - 127) * q", "r * (2 * s - 127) * (q + 4 * raised)",
              {typed("r", "f32", 32, 0), {"s", 7, 8}, kIq4}, {"raised", 1, 8}, 0.97);
  check_gains("r * (s - 16) * q", "r * (s - 16) * (q + 5 * raised)",
              {half("r", 0), {"s", 5, 8}, kIq2}, {"raised", 1, 8}, 0.98);
}

BOOST_AUTO_TEST_CASE(a_further_field_never_costs) {
  const std::vector<FieldSpec> signed_scales = {half("d"), {"s", 6, 16}, kIq4};
  for (const int entries : {8, 16, 32}) {
    for (const int bits : {1, 2, 3, 4}) {
      for (const char* richer :
           {"d * (s - 32) * (q + 3 * x)", "d * (s - 32) * q * (1 + 0.01 * x)",
            "d * (s - 32) * (q + 0.001 * x * q * q)", "d * (s - 32) * q + 0.02 * x"}) {
        if ((bits > 2 && entries != 16) || (quick() && bits > 1)) continue;
        check_gains("d * (s - 32) * q", richer, signed_scales, {"x", bits, entries});
      }
    }
  }
  check_gains("d * s * q", "d * s * (1 - 2 * x) * q", {half("d"), {"s", 5, 16}, kIq3},
              {"x", 1, 16});
  check_gains("d * s * q", "d * s * (1 - 2 * x) * q", {half("d"), {"s", 5, 16}, kIq3}, {"x", 1, 8});
  check_gains("d * (s - 32) * q", "d * (s - 32) * (q + x)", signed_scales,
              typed("x", "int", 8, 16));
  check_gains("d * (s - 32) * q", "d * (s - 32) * q + x", signed_scales, half("x"));
  check_gains("d * (s - 32) * q", "d * x * (s - 32) * q", signed_scales, {"x", 2, 4});
  for (const char* bent : {"d * (q - 2 * x * q * q) + m", "d * (q + (1 - x) * q * q) + m"}) {
    check_gains("d * q + m", bent, {half("d", 8), half("m", 8), {"q", 4, 256}}, {"x", 1, 32});
  }
  const std::vector<FieldSpec> k_quant = {
      half("d"), half("n"), {"s", 6, 8}, {"m", 6, 8}, {"q", 4, 256}};
  check_gains("d * s * q - n * m", "d * s * (q + 0.5 * x) - n * m", k_quant, {"x", 1, 16});
  check_gains("d * s * q - n * m", "d * s * q - n * m * (1 + x)", k_quant, {"x", 1, 8});
}

BOOST_AUTO_TEST_CASE(a_factor_that_cancels_to_zero_is_not_relied_on) {
  const std::vector<FieldSpec> bytes = {typed("d", "bf16", 16, 8), typed("q", "int", 8, 256)};
  for (const FieldSpec& x : {half("x", 2), typed("x", "f32", 32, 2), typed("x", "int", 8, 2)}) {
    for (const char* factor : {"(1 + 0.01 * x)", "(0.1 * x - 0.3)"}) {
      check_gains("d * q", fmt::format("d * {} * q", factor), bytes, x);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_bit_may_switch_between_two_tables) {
  const FieldSpec other{"p", 2, 256, "table = [-20, -3, 3, 20]"};
  const double both = gaussian_rmse(
      custom("d * ((1 - x) * q + x * p)", {half("d", 16), {"x", 1, 16}, kIq2, other}, 256));
  for (const FieldSpec& one : {kIq2, other}) {
    BOOST_TEST(both < gaussian_rmse(custom("d * " + one.name, {half("d", 16), one}, 256)));
  }
}

BOOST_AUTO_TEST_CASE(a_search_without_a_bound_is_refused) {
  std::vector<FieldSpec> fields = {{"q", 4, 64}};
  std::string value = "q";
  for (int i = 0; i < 15; ++i) {
    fields.push_back(typed(fmt::format("s{}", i), "e5m2", 8, 1 << i % 6));
    value += " * " + fields.back().name;
  }
  const Format format = custom(value, fields);
  for (int call = 0; call < 2; ++call) {
    BOOST_TEST(mentions(error_of([&] { gaussian_rmse(format); }), "use fewer of these fields"));
  }
}

// A search takes ten to a hundred times as long.
BOOST_AUTO_TEST_CASE(only_built_in_formats_with_raised_levels_need_a_search) {
  for (const qj::FormatPtr& format : qj::builtin_formats()) {
    if (!qj::can_quantize(*format)) continue;
    const bool raises = std::ranges::count(format->fields, "raised", &qj::Field::name) != 0;
    BOOST_TEST(qj::method_of(*format).search.has_value() == raises, format->name);
  }
}

BOOST_AUTO_TEST_CASE(threads_share_one_method_that_goes_with_its_format) {
  qj::FormatPtr format = qj::parse_descriptor(Format::find("iq4_nl").info().descriptor, "copy");
  BOOST_TEST(!format->method);
  std::array<const qj::Method*, 4> found{};
  {
    std::vector<std::jthread> threads;
    threads.reserve(found.size());
    for (const qj::Method*& method : found)
      threads.emplace_back([&] { method = &qj::method_of(*format); });
  }
  BOOST_TEST(std::ranges::count(found, &qj::method_of(*format)) == 4);
  const std::weak_ptr kept = format->method;
  format.reset();
  BOOST_TEST(kept.expired());
}

BOOST_AUTO_TEST_CASE(a_row_that_ends_inside_a_block_is_told_what_fits) {
  const std::string message = shape_error("q4_k", 100, 576);
  for (const char* name : {"q4_0", "iq4_nl", "multiple of 256"})
    BOOST_TEST(mentions(message, name));
  for (const char* name : {"iq4_xs", "q8_0", "swapped"}) BOOST_TEST(!mentions(message, name));
  BOOST_TEST(mentions(shape_error("q4_k", 512, 576), "swapped"));
  BOOST_TEST(mentions(shape_error("q6_k", 3, 96), "q5_1"));
  BOOST_TEST(mentions(shape_error("q8_0", 3, 7), "f16"));
}

BOOST_AUTO_TEST_SUITE_END()
