// The descriptors against vectors from the reference decoders.
#include <nlohmann/json.hpp>

#include <cmath>
#include <cstring>
#include <fstream>

#include "support/kernel_check.hpp"

using namespace test;

namespace {

constexpr quantjit::Shape kShape = {.out = 5, .in = 768};

struct Golden {
  explicit Golden(const std::string& name)
      : blocks(read_file(kGoldenFolder / (name + ".blocks"))),
        values(read_floats(kGoldenFolder / (name + ".f32"))) {}

  AnyWeights read_as(const Format& format) const {
    return {format, Order::row_major, kShape, blocks};
  }

  // Bit for bit, or for a rotation within 1e-6 of the group's largest value.
  bool matches(const AnyWeights& weights) const {
    const Floats decoded = weights.dequantize();
    const std::size_t group = weights.format().info().rotation;
    if (group == 0) return same_bits(decoded, values);
    for (std::size_t start = 0; start < values.size(); start += group) {
      float largest = 0;
      for (std::size_t i = start; i < start + group; ++i)
        largest = std::max(largest, std::abs(values[i]));
      for (std::size_t i = start; i < start + group; ++i) {
        if (!(std::abs(decoded[i] - values[i]) <= 1e-6F * largest)) return false;
      }
    }
    return true;
  }

  Bytes blocks;
  Floats values;
};

// The mutant is a valid descriptor, so only outside vectors can tell that it is wrong.
void check_mutant_is_caught(const std::string& name, const std::string& from,
                            const std::string& to) {
  const Golden golden(name);
  const Format original = Format::find(name);
  const Format mutant = Format::parse(replaced(original.info().descriptor, from, to));
  BOOST_TEST(golden.matches(golden.read_as(original)));
  BOOST_TEST(!golden.matches(golden.read_as(mutant)));

  // It has the original's name, but must not be given the original's kernels.
  const Floats x = gaussian(kShape.in, 1);
  for (const Context& context : contexts()) {
    const Floats right = multiply(context, x, golden.read_as(original), Activations::f32);
    const Floats wrong = multiply(context, x, golden.read_as(mutant), Activations::f32);
    BOOST_TEST(relative_error(wrong, right, x, golden.read_as(original)) > 1e-3);
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(golden)

BOOST_AUTO_TEST_CASE(every_format_has_its_sizes_and_id) {
  const nlohmann::json index =
      nlohmann::json::parse(std::ifstream(kGoldenFolder / "index.json"))["formats"];
  BOOST_TEST(index.size() == Format::names().size());
  for (const std::string& name : Format::names()) {
    BOOST_TEST_INFO_SCOPE(name);
    const Format format = Format::find(name);
    const qj_format_info info = format.info();
    BOOST_TEST(info.name == name);
    BOOST_TEST(info.block_weights == index.at(name).at("block_size").get<std::uint64_t>());
    BOOST_TEST(info.block_bytes == index.at(name).at("bytes_per_block").get<std::uint64_t>());
    BOOST_TEST(info.row_header_bytes == index.at(name).value("row_header_bytes", 0U));
    BOOST_TEST(info.rotation == index.at(name).value("group_size", 0U));
    // The rotated formats exist only in forks, and so own no id.
    BOOST_TEST(info.gguf_type ==
               (info.rotation != 0 ? -1 : index.at(name).at("type_id").get<int>()));
  }
}

BOOST_AUTO_TEST_CASE(the_interpreter_decodes_them_in_every_order) {
  for (const std::string& name : Format::names()) {
    const Golden golden(name);
    for (const Order order : kOrders) {
      BOOST_TEST(golden.matches(golden.read_as(Format::find(name)).prepack(order)), name);
    }
  }
}

BOOST_AUTO_TEST_CASE(products_follow_the_golden_values) {
  const Floats x = gaussian(kShape.in, 2);
  for (const std::string& name : Format::names()) {
    BOOST_TEST_INFO_SCOPE(name);
    const Golden golden(name);
    Floats expected;
    for (std::size_t o = 0; o < kShape.out; ++o) {
      double sum = 0;
      for (std::size_t i = 0; i < kShape.in; ++i)
        sum += double{x[i]} * golden.values[o * kShape.in + i];
      expected.push_back(static_cast<float>(sum));
    }
    const AnyWeights weights = golden.read_as(Format::find(name));
    for (const Context& context : contexts()) {
      for (const Activations mode : kModes) {
        const double error =
            relative_error(multiply(context, x, weights, mode), expected, x, weights);
        BOOST_TEST(error < (mode == Activations::f32    ? 1e-6
                            : mode == Activations::w7a7 ? 4e-3
                                                        : 2e-3));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(every_fp8_code_means_what_it_does_in_ggml) {
  const Floats expected = read_floats(kGoldenFolder / "f8_e4m3.codes.f32");
  BOOST_REQUIRE(expected.size() == 256);
  Bytes codes;
  for (int code = 0; code < 256; ++code) codes.push_back(static_cast<std::byte>(code));
  const AnyWeights weights(Format::find("f8_e4m3"), Order::row_major, {256, 1}, codes);
  const Floats decoded = weights.dequantize();
  const auto is_expected = [&](float value, int code) {
    return std::isnan(expected[code]) ? std::isnan(value) : value == expected[code];
  };
  for (int code = 0; code < 256; ++code) BOOST_TEST(is_expected(decoded[code], code), code);
  for (const Context& context : contexts()) {
    const Floats y = multiply(context, Floats{1}, weights, Activations::f32);
    for (int code = 0; code < 256; ++code) BOOST_TEST(is_expected(y[code], code), code);
  }
}

BOOST_AUTO_TEST_CASE(a_swapped_nibble_order_is_caught) {
  check_mutant_is_caught("q4_0", "[[16, 8], [2, 4]]", "[[2, 4], [16, 8]]");
}

BOOST_AUTO_TEST_CASE(a_wrong_high_bit_address_is_caught) {
  check_mutant_is_caught("q5_k", "[[32, 8], [8, 1]]", "[[256, 1]]");
}

BOOST_AUTO_TEST_CASE(swapped_sub_block_halves_are_caught) {
  check_mutant_is_caught("q4_k", "byte = 16, width = 4, repeat = [[32, 8], [2, 4]",
                         "byte = 16, bit = 4, width = 4, repeat = [[32, 8], [2, -4]");
}

BOOST_AUTO_TEST_CASE(a_dropped_inverse_transform_is_caught) {
  check_mutant_is_caught("turbo3", "transform =", "# transform =");
}

BOOST_AUTO_TEST_SUITE_END()
