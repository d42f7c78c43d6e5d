#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <regex>
#include <set>

#include "support/custom_format.hpp"
#include "support/helpers.hpp"

using namespace test;

namespace {

constexpr std::uint64_t kIn = 768;

// The relative MSE on Gaussian data that each format must stay under.
const std::map<std::string, double> kLimits = {
    {"f32", 1e-30},     {"f16", 5e-8},      {"bf16", 3e-6},        {"q8_0", 2.9e-5},
    {"q6_k", 3.4e-4},   {"q5_0", 1.8e-3},   {"q5_1", 1.3e-3},      {"q5_k", 1.4e-3},
    {"q4_0", 7e-3},     {"q4_1", 5.6e-3},   {"q4_k", 5.5e-3},      {"iq4_nl", 6e-3},
    {"iq4_xs", 6e-3},   {"mxfp4", 0.0135},  {"nvfp4", 9e-3},       {"q3_k", 0.022},
    {"q2_k", 0.075},    {"q2_0", 0.2},      {"tq2_0", 0.2},        {"tq1_0", 0.2},
    {"q1_0", 0.38},     {"tq3_1s", 0.023},  {"tq4_1s", 5.2e-3},    {"turbo2", 0.125},
    {"turbo3", 0.036},  {"turbo4", 0.0105}, {"turbo3_b32", 0.036}, {"turbo3_b32_g64", 0.036},
    {"f8_e4m3", 8e-4},  {"q6_0", 4.5e-4},   {"iq2_k", 0.08},       {"iq3_k", 0.018},
    {"iq4_k", 4e-3},    {"iq5_k", 1e-3},    {"iq6_k", 2.3e-4},     {"iq2_ks", 0.1},
    {"iq3_ks", 0.0235}, {"iq4_ks", 5.5e-3}, {"iq5_ks", 1.3e-3},    {"iq2_bn", 0.2},
    {"iq1_bn", 0.2}};

AnyWeights quantized(const Format& format, const Floats& values) {
  return AnyWeights::quantize(format, Order::row_major, {.out = values.size() / kIn, .in = kIn},
                              values);
}

Floats round_trip(const Format& format, const Floats& values) {
  return quantized(format, values).dequantize();
}

double dot(const Floats& a, const Floats& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

double relative_mse(Floats decoded, const Floats& values) {
  for (std::size_t i = 0; i < values.size(); ++i) decoded[i] -= values[i];
  return dot(decoded, decoded) / dot(values, values);
}

double loss(const Format& format, const Floats& values) {
  return relative_mse(round_trip(format, values), values);
}

Floats normal_rows(std::size_t rows, float deviation = 1, float mean = 0) {
  Floats values = gaussian(rows * kIn, 1);
  for (float& value : values) value = value * deviation + mean;
  return values;
}

const FieldSpec kNibbles{"q", 4, 64};

std::string refusal(const Format& format) {
  try {
    quantized(format, normal_rows(1));
  } catch (const quantjit::Error& error) {
    BOOST_TEST(error.status() == QJ_ERROR_UNSUPPORTED);
    return error.what();
  }
  return "no error";
}

}  // namespace

BOOST_AUTO_TEST_SUITE(quantize)

BOOST_AUTO_TEST_CASE(every_format_is_accurate_or_a_grid) {
  const Floats values = normal_rows(32);
  for (const std::string& name : Format::names()) {
    BOOST_TEST_CONTEXT(name) {
      if (kLimits.contains(name)) {
        BOOST_TEST(loss(Format::find(name), values) <= kLimits.at(name));
      } else {
        BOOST_TEST(mentions(refusal(Format::find(name)), "codes can be searched"));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(turbo3_keeps_the_direction) {
  const Floats values = normal_rows(32);
  const Floats decoded = round_trip(Format::find("turbo3"), values);
  BOOST_TEST(dot(values, decoded) / std::sqrt(dot(values, values) * dot(decoded, decoded)) >= 0.98);
}

BOOST_AUTO_TEST_CASE(rotated_formats_lose_no_more_than_their_authors_quantizers) {
  for (const auto& [name, limit] : kLimits) {
    const Format format = Format::find(name);
    if (format.info().rotation == 0) continue;
    const Floats source = read_floats(kGoldenFolder / (name + ".source.f32"));
    Floats theirs = read_floats(kGoldenFolder / (name + ".f32"));
    theirs.resize(source.size());
    BOOST_TEST_INFO(name);
    BOOST_TEST(loss(format, source) <= relative_mse(theirs, source));
  }
}

BOOST_AUTO_TEST_CASE(every_order_and_expert_holds_the_same_values) {
  const Floats values = normal_rows(34);
  const Format with_header = custom("r * (q - 8)", {half("r", 0), kNibbles});
  for (const Format& format : {Format::find("q4_k"), Format::find("turbo3_b32"), with_header}) {
    for (const Order order : kOrders) {
      const quantjit::Shape shape{.out = 17, .in = kIn, .experts = 2};
      Bytes buffer(format.packed_size(order, shape), std::byte{0xFF});
      const AnyWeights weights = AnyWeights::quantize(format, order, shape, values, buffer);
      BOOST_TEST(weights.bytes().data() == buffer.data());
      BOOST_TEST(same_bits(weights.dequantize(), round_trip(format, values)));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_group_field_is_in_every_block) {
  const Format format = Format::find("turbo3_b32");
  const AnyWeights weights = quantized(format, normal_rows(1));
  const auto norm = [&](int block) { return &weights.bytes()[block * format.info().block_bytes]; };
  for (const int block : {1, 2, 3}) BOOST_TEST(std::memcmp(norm(0), norm(block), 2) == 0);
}

BOOST_AUTO_TEST_CASE(zeros_stay_zero_and_tiny_values_get_no_worse_than_zeros) {
  for (const auto& [name, limit] : kLimits) {
    BOOST_TEST_CONTEXT(name) {
      const Format format = Format::find(name);
      BOOST_TEST(round_trip(format, Floats(kIn)) == Floats(kIn));
      for (const float deviation : {1e-44F, 1e-39F, 1e-20F, 1e-8F, 1e-6F, 1e-4F}) {
        BOOST_TEST(loss(format, normal_rows(2, deviation)) <= 1.0001, "at " << deviation);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(constant_rows_survive) {
  for (const char* name : {"q4_0", "q4_1", "q2_k", "q3_k", "q4_k", "iq4_xs", "tq1_0", "q1_0"}) {
    for (const float value : {-6e4F, -3.0F, 3.0F, 6e4F}) {
      BOOST_TEST(loss(Format::find(name), Floats(kIn, value)) < 1e-5, name << " at " << value);
    }
  }
  // More than its offset holds.
  BOOST_TEST(loss(Format::find("q4_1"), Floats(kIn, 5e5F)) < 1e-5);
}

BOOST_AUTO_TEST_CASE(the_largest_scales_are_not_special_codes) {
  const AnyWeights small_float = quantized(Format::find("nvfp4"), Floats(kIn, 2688));
  BOOST_TEST(std::to_integer<int>(small_float.bytes()[0]) == 0x7E);
  const Format exponent =
      custom("d * (q - 8)", {{"d", 8, 1, "type = 'power-of-two'\nbias = 149"}, kNibbles});
  BOOST_TEST(std::to_integer<int>(quantized(exponent, Floats(kIn, -0x1p108F)).bytes()[0]) == 0xFE);
}

BOOST_AUTO_TEST_CASE(plain_floats_round_to_even) {
  const std::vector<std::pair<Format, float>> formats = {
      {Format::find("f16"), 0x1p-10F},
      {Format::find("bf16"), 0x1p-7F},
      {custom("w", {typed("w", "e4m3", 8, 1)}, 1), 0x1p-3F},
      {custom("w", {typed("w", "e5m2", 8, 1)}, 1), 0x1p-2F}};
  for (const auto& [format, gap] : formats) {
    Floats ties = {1 + gap / 2, 1 + 3 * gap / 2, -1 - gap / 2, -1 - 3 * gap / 2};
    Floats even = {1, 1 + 2 * gap, -1, -1 - 2 * gap};
    ties.resize(kIn);
    even.resize(kIn);
    BOOST_TEST(round_trip(format, ties) == even);
  }
  Floats extremes = {FLT_MAX, -FLT_MAX, FLT_TRUE_MIN, -0.0F};
  extremes.resize(kIn);
  BOOST_TEST(same_bits(round_trip(Format::find("f32"), extremes), extremes));
}

BOOST_AUTO_TEST_CASE(plain_floats_take_the_nearest_value) {
  for (const std::string name : {"f16", "bf16", "f8_e4m3"}) {
    const Format format = Format::find(name);
    const std::size_t width = format.info().block_bytes;
    Bytes codes;
    for (std::size_t code = 0; code < 1U << (8 * width - 1); ++code) {
      for (std::size_t i = 0; i < width; ++i)
        codes.push_back(static_cast<std::byte>(code >> 8 * i));
    }
    const Floats levels =
        AnyWeights(format, Order::row_major, {1, codes.size() / width}, codes).dequantize();
    Floats values;
    Floats nearest;
    for (std::size_t code = 0; std::isfinite(levels[code + 1]); ++code) {
      const float low = levels[code];
      const float high = levels[code + 1];
      const float middle = std::midpoint(low, high);
      for (const float sign : {1.0F, -1.0F}) {
        for (const float value :
             {low, std::nextafter(middle, low), middle, std::nextafter(middle, high)}) {
          const bool rises = value > middle || (value == middle && code % 2 == 1);
          values.push_back(sign * value);
          nearest.push_back(sign * (rises ? high : low));
        }
      }
    }
    values.pop_back();  // so that the row ends inside a vector
    nearest.pop_back();
    const AnyWeights weights =
        AnyWeights::quantize(format, Order::row_major, {1, values.size()}, values);
    BOOST_TEST((weights.dequantize() == nearest), name);
  }
}

BOOST_AUTO_TEST_CASE(the_usual_shapes_of_descriptor_work) {
  const FieldSpec bytes = typed("q", "int", 8, 64);
  const FieldSpec row = typed("r", "f32", 32, 0);
  const FieldSpec exponent{"e", 8, 1, "type = 'power-of-two'\nbias = 127"};
  const auto check = [](double limit, const std::string& value, const std::vector<FieldSpec>& specs,
                        float mean = 0) {
    const Format format = custom(value, specs);
    const Floats values = normal_rows(16, 1, mean);
    const double lost = loss(format, values) * (1 + mean * mean);
    BOOST_TEST(lost <= limit, value << " loses " << lost);
    BOOST_TEST(loss(format, Floats(kIn, -0.5F)) < 0.01, value << " loses a constant");
  };
  check(7e-5, "r * q", {row, bytes});
  check(1e-9, "d * q", {typed("d", "bf16", 16, 1), typed("q", "int", 16, 64)});
  check(0.013, "r * (q - 8)", {row, kNibbles});
  check(0.01, "(7.5 - q) * d", {half("d"), kNibbles});
  check(9e-3, "d * (q - z)", {half("d"), {"z", 8, 1}, kNibbles}, -4);
  check(9e-3, "d * (q - z - 1)", {half("d", 2), {"z", 4, 2}, kNibbles});
  check(9e-3, "d * (z - q)", {half("d"), half("z"), kNibbles}, 10);
  check(0.013, "r * (q - z)", {row, {"z", 4, 2}, kNibbles});
  check(9e-3, "d * (s * q - m)", {half("d"), {"s", 8, 2}, {"m", 8, 2}, kNibbles});
  check(9e-3, "d * s * (q - z)", {half("d"), {"s", 8, 2}, {"z", 4, 2}, kNibbles});
  check(0.01, "s * e * (q - 8)", {exponent, {"s", 8, 1}, kNibbles});
  check(9e-3, "m - d * q", {half("d"), half("m"), kNibbles}, 10);
  check(9e-3, "d * s * q + n * m", {half("d"), half("n"), {"s", 8, 2}, {"m", 8, 2}, kNibbles});
  check(0.013, "r * q + m", {row, half("m", 0), kNibbles}, 10);
  check(9e-3, "d * (q - 8) + m", {half("d", 2), half("m", 0), kNibbles}, 10);
  check(9e-3, "r * s * (q - 8)", {row, typed("s", "e4m3", 8, 4), kNibbles});
  check(9e-3, "r * s * (q - 8)", {row, typed("s", "ue4m3", 8, 4), kNibbles});
  check(9e-3, "e * (2 * s + 1) * (q - 8)", {exponent, {"s", 4, 4}, kNibbles});
  check(9e-3, "r * d * s * (q - 8)", {row, half("d"), typed("s", "int", 4, 4), kNibbles});
  check(8e-4, "e * q", {exponent, typed("q", "e4m3", 8, 64)});
  check(3e-3, "r * q", {row, typed("q", "e5m2", 8, 64)});
  check(0.013, "d * q * (1 - 2 * minus)", {half("d"), {"q", 3, 64}, {"minus", 1, 64}});
  check(0.2, "d * q", {half("d"), {"q", 2, 64, "table = [0.3, -1, 2.5, -0.1]"}});
  check(3e-4, "0.05 * q", {bytes});
}

BOOST_AUTO_TEST_CASE(a_row_may_end_inside_a_unit) {
  const Format format = custom("d * q", {half("d"), typed("q", "int", 8, 3)}, 3);
  const Floats values = gaussian(5 * 39, 1);
  for (const Order order : kOrders) {
    const AnyWeights weights = AnyWeights::quantize(format, order, {.out = 5, .in = 39}, values);
    BOOST_TEST(relative_mse(weights.dequantize(), values) < 1e-5);
  }
}

BOOST_AUTO_TEST_CASE(empty_shapes_work) {
  const Format format = custom("r * (q - 8)", {half("r", 0), kNibbles});
  BOOST_TEST(AnyWeights::quantize(format, Order::panel, {.out = 0, .in = 64}, {}).bytes().empty());
  BOOST_TEST(AnyWeights::quantize(format, Order::row_major, {.out = 3}, {}).bytes().size() == 6U);
}

BOOST_AUTO_TEST_CASE(other_descriptors_are_refused_with_a_reason) {
  const auto check = [](const std::string& reason, const Format& format) {
    BOOST_TEST(mentions(refusal(format), reason));
  };
  const FieldSpec second{"p", 4, 64};
  check("not of the form", custom("d * q + e * p", {half("d"), half("e"), kNibbles, second}));
  check("'d' is in two parts", custom("d * q - 8 * d", {half("d"), kNibbles}));
  check("each weight", custom("d", {half("d")}));
  check("16 bits", custom("p * q", {{"p", 8, 64}, {"q", 8, 64}}));
  check("without a scale", custom("d * q", {half("d"), half("q", 64)}));
  check("do not nest", custom("d * e * q", {half("d", 2), half("e", 3), {"q", 4, 48}}, 48));
  check("different numbers", custom("(d + e) * q", {half("d"), half("e", 2), kNibbles}));
  check("as often", custom("d * (q - z)", {half("d"), half("z", 0), kNibbles}));
}

BOOST_AUTO_TEST_CASE(bad_values_are_named_before_anything_is_written) {
  const auto check = [](const char* name, float bad, const std::string& problem) {
    const Format format = Format::find(name);
    const quantjit::Shape shape{.out = 20, .in = kIn, .experts = 2};
    Floats values = normal_rows(40);
    values[39 * kIn + 700] = bad;
    const Bytes untouched(format.packed_size(Order::panel, shape), std::byte{0xAB});
    Bytes buffer = untouched;
    const auto action = [&] { AnyWeights::quantize(format, Order::panel, shape, values, buffer); };
    BOOST_TEST(mentions(error_of(action), "element (19, 700) of expert 1 is " + problem));
    BOOST_TEST((buffer == untouched));
  };
  check("q4_0", NAN, "nan; only finite");
  check("f32", -INFINITY, "-inf; only finite");
  check("turbo3", NAN, "nan; only finite");
  check("f16", 70000, "70000, but f16 holds only values from -65504 to 65504");
  check("q4_1", -70000, "-70000, but");
  check("nvfp4", 3000, "3000, but");
  check("mxfp4", FLT_MAX, "3.4");
  check("turbo3", 1e6F, "1000000, but");
}

BOOST_AUTO_TEST_CASE(buffers_are_checked) {
  Floats values = normal_rows(2);
  const auto attempt = [&](std::uint64_t out, quantjit::Buffer buffer) {
    const quantjit::Shape shape{.out = out, .in = kIn};
    return error_of([&] {
      AnyWeights::quantize(Format::find("q8_0"), Order::row_major, shape, values, buffer);
    });
  };
  Bytes small(10);
  BOOST_TEST(mentions(attempt(3, {}), "only 1536 were given"));
  BOOST_TEST(mentions(attempt(2, small), "the buffer has 10"));
  BOOST_TEST(mentions(attempt(2, std::as_writable_bytes(std::span(values))), "in place"));
}

// ik_llama.cpp's AVX-512 kernels read -128 as +128, and ternary kernels need not know a fourth
// code.
BOOST_AUTO_TEST_CASE(only_the_codes_of_a_formats_own_quantizer_are_written) {
  const Floats values = normal_rows(8);
  const auto stored = [&](const Format& format) {
    return AnyWeights::quantize(format, Order::row_major, {.out = 8, .in = kIn}, values, {},
                                {.favour_large = true});
  };
  // As a user may have kept it from before it had limits.
  const std::string unlimited =
      std::regex_replace(Format::find("q8_0").info().descriptor, std::regex(".*writes.*\n"), "");
  for (const Format& format : {Format::find("q8_0"), Format::parse(unlimited)}) {
    BOOST_TEST(format.info().fingerprint == Format::find("q8_0").info().fingerprint);
    const AnyWeights weights = stored(format);
    for (std::size_t i = 0; i < weights.bytes().size(); ++i) {
      const int byte = static_cast<int>(weights.bytes()[i]);
      if (i % 34 != 0) BOOST_TEST_REQUIRE((i % 34 == 1 ? byte < 0x80 : byte != 0x80));
    }
  }
  for (const char* name : {"tq2_0", "q2_0", "iq2_bn"}) {
    const Floats decoded = stored(Format::find(name)).dequantize();
    BOOST_TEST(std::set<float>(decoded.begin(), decoded.begin() + 64).size() == 3, name);
  }
}

BOOST_AUTO_TEST_CASE(a_descriptor_limits_what_is_written) {
  const auto with = [](const std::string& name, const std::string& line) {
    return Format::parse(Format::find(name).info().descriptor + line);
  };
  const Floats values = normal_rows(1);
  for (const auto& [name, line] : {std::pair("q4_0", "q.writes = { min = 7, max = 9 }"),
                                   {"iq4_nl", "q.writes = { min = -10, max = 13 }"},
                                   {"iq4_k", "q.writes = { min = -10, max = 13 }"}}) {
    const Floats decoded = round_trip(with(name, line), values);
    BOOST_TEST(std::set<float>(decoded.begin(), decoded.begin() + 16).size() <= 3, name);
    BOOST_TEST(relative_mse(decoded, values) < 0.4, name);
  }
  BOOST_TEST(error_of([&] { with("q4_0", "q.writes = { max = 16 }"); }).find("never 16") !=
             std::string::npos);
}

BOOST_AUTO_TEST_SUITE_END()
