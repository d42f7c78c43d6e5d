// Block orders, prepacking and views.
#include <fstream>
#include <map>

#include "support/blocks.hpp"

using namespace test;
using quantjit::Shape;
using quantjit::Weights;

namespace {

const char* const kWithHeader = R"(
  version = 1
  name = "row-scaled"
  block_weights = 256
  block_bytes = 128
  row_header_bytes = 4
  value = "d * q"
  [field]
  d = { scope = "row", type = "f32", bits = [{ byte = 0, width = 32 }] }
  q = { type = "int", bits = [{ byte = 0, width = 4, repeat = [[256, 4]] }] }
)";

std::vector<Format> all_formats() {
  std::vector<Format> formats = {Format::parse(kWithHeader)};
  for (const std::string& name : Format::names()) formats.push_back(Format::find(name));
  return formats;
}

bool same_bytes(const AnyWeights& a, const AnyWeights& b) {
  return std::ranges::equal(a.bytes(), b.bytes());
}

void expect_product(const AnyWeights& weights, const Floats& y) {
  for (const Context& context : contexts()) {
    for (const Activations mode : kUnrotatedModes) {
      for (const int m : {1, 64}) {
        BOOST_TEST(multiply(context, Floats(m * weights.in(), 127), weights, mode) ==
                   repeated(y, m));
      }
    }
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(orders)

BOOST_AUTO_TEST_CASE(prepacking_is_lossless_between_any_two) {
  for (const Format& format : all_formats()) {
    BOOST_TEST_INFO_SCOPE(format.name());
    const Shape shape = {19, 3 * format.info().in_multiple};
    const AnyWeights original = AnyWeights::random(format, Order::row_major, shape, 1);
    const Floats values = original.dequantize();
    for (const Order first : kOrders) {
      const AnyWeights packed = original.prepack(first);
      BOOST_TEST(same_bits(packed.dequantize(), values));
      for (std::size_t i = 0; i < values.size(); i += 23) {
        BOOST_TEST(packed.get(i / shape.in, i % shape.in) == values[i]);
      }
      for (const Order second : kOrders)
        BOOST_TEST(same_bytes(packed.prepack(second), original.prepack(second)));
      BOOST_TEST(same_bytes(packed.prepack(Order::row_major), original));
    }
    BOOST_TEST(format.packed_size(Order::panel, {32, 768}) ==
               format.packed_size(Order::row_major, {32, 768}));
  }
}

// Users store panels, so a change of these hashes breaks their files.
BOOST_AUTO_TEST_CASE(the_bytes_of_panels_never_change) {
  std::map<std::string, std::uint64_t> recorded;
  std::ifstream file(QUANTJIT_SOURCE_DIR "/tests/data/stored/panel_hashes.txt");
  for (std::string name; file >> name;) file >> std::hex >> recorded[name];
  for (const Format& format : all_formats()) {
    Bytes bytes(format.packed_size(Order::row_major, {19, 768}));
    std::uint64_t state = 1;
    for (std::byte& byte : bytes)
      byte = static_cast<std::byte>((state = state * 6364136223846793005 + 1) >> 56);
    const AnyWeights panels =
        AnyWeights(format, Order::row_major, {19, 768}, bytes).prepack(Order::panel);
    std::uint64_t hash = 0;
    for (const std::byte byte : panels.bytes())
      hash = (hash ^ std::to_integer<int>(byte)) * 0x100000001B3;
    BOOST_TEST(hash == recorded[format.name()],
               "panel hash: " << format.name() << " " << std::hex << hash);
  }
}

BOOST_AUTO_TEST_CASE(each_order_reads_its_own_block_positions) {
  const Format format = Format::find("q8_0");
  Bytes by_row;
  Bytes by_input;
  for (const int code : {1, 2, 3, 4, 5, 6}) by_row = by_row + q8_block(code);
  for (const int code : {1, 4, 2, 5, 3, 6}) by_input = by_input + q8_block(code);
  const Weights<Order::row_major> rows(format, {2, 96}, by_row);
  expect_product(rows, {24384, 60960});
  expect_product(Weights<Order::input_major>(format, {2, 96}, by_input), {24384, 60960});
  expect_product(rows.prepack<Order::panel>().prepack<Order::panel>(), {24384, 60960});
  expect_product(Weights<Order::input_major>(format, {2, 96}, by_row), {36576, 48768});
  BOOST_TEST(std::ranges::equal(rows.prepack<Order::input_major>().bytes(), by_input));
}

BOOST_AUTO_TEST_CASE(the_order_is_part_of_the_type) {
  static_assert(!std::is_constructible_v<Weights<Order::panel>, Weights<Order::row_major>>);
  static_assert(!std::is_convertible_v<AnyWeights, Weights<Order::panel>>);
  const AnyWeights rows = weights_of("q8_0", 1, q8_block(1));
  BOOST_TEST(mentions(error_of([&] { Weights<Order::panel>{rows}; }), "another block order"));
}

BOOST_AUTO_TEST_CASE(strides_skip_padding) {
  const Format format = Format::find("q8_0");
  const Bytes rows = repeated(repeated(q8_block(1), 48) + filled(68, 0xFF), 18);
  const AnyWeights by_row(format, Order::row_major, {.out = 18, .in = 1536, .stride = 1700}, rows);
  expect_product(by_row, Floats(18, 195072));
  BOOST_TEST(mentions(error_of([&] { by_row.bytes(); }), "among other bytes"));
  expect_product(by_row.prepack(Order::panel), Floats(18, 195072));
  const AnyWeights by_input(format, Order::input_major, {.out = 48, .in = 576, .stride = 1700},
                            rows);
  expect_product(by_input, Floats(48, 73152));
  BOOST_TEST(mentions(error_of([&] {
                        format.packed_size(Order::row_major, {2, 64, 1, 67});
                      }),
                      "at least 68"));
}

BOOST_AUTO_TEST_CASE(row_ranges_and_experts_are_views) {
  for (const Format& format :
       {Format::find("q4_k"), Format::find("f16"), Format::parse(kWithHeader)}) {
    for (const Order order : kOrders) {
      const AnyWeights experts = AnyWeights::random(format, order, {53, 512, 3}, 2);
      const AnyWeights whole = experts.expert(2);
      BOOST_TEST(same_bits(whole.dequantize(),
                           std::span<const float>(experts.dequantize()).last(53 * 512)));
      BOOST_TEST(same_bytes(experts.prepack(Order::panel).expert(2), whole.prepack(Order::panel)));
      const AnyWeights part = whole.rows(3, 45).rows(10, 34);
      const auto stored =
          quantjit::detail::query<qj_weights_info>(qj_weights_get_info, part.handle());
      BOOST_TEST((stored.data == whole.bytes().data() && stored.first_row == 13 &&
                  stored.stored_out == 53));
      BOOST_TEST(mentions(error_of([&] { part.bytes(); }), "among other bytes"));
      BOOST_TEST(same_bits(part.prepack(order).dequantize(),
                           std::span<const float>(whole.dequantize()).subspan(13 * 512, 34 * 512)));
      for (const Context& context : contexts()) {
        for (const std::size_t m : {1, 9}) {
          const Floats x = gaussian(m * 512, 3);
          const Floats all = multiply(context, x, whole, Activations::i8);
          BOOST_TEST(same_bits(
              std::span<const float>(multiply(context, x, part, Activations::i8)).last(34),
              std::span(all).last(53).subspan(13, 34)));
        }
      }
      BOOST_TEST(mentions(error_of([&] { experts.expert(3); }), "no expert 3"));
      BOOST_TEST(mentions(error_of([&] { experts.get(0, 0); }), "select one"));
      BOOST_TEST(mentions(error_of([&] { whole.rows(50, 4); }), "53 rows"));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_short_or_overlapping_buffer_is_refused_untouched) {
  Bytes bytes = filled(4096, 7);
  BOOST_TEST(mentions(error_of([&] {
                        AnyWeights(Format::parse(kWithHeader), Order::row_major, {2, 4096}, bytes);
                      }),
                      "need 4104 bytes"));
  BOOST_TEST(mentions(error_of([&] {
                        AnyWeights(Format::find("q8_0"), Order::row_major, {2, 32}, bytes);
                      }),
                      "need 68 bytes, but the buffer has 4096"));
  const AnyWeights weights(Format::find("q8_0"), Order::row_major, {2, 32},
                           std::span(bytes).first(68));
  Bytes empty;
  BOOST_TEST(mentions(error_of([&] { weights.prepack(Order::panel, empty); }), "the buffer has 0"));
  BOOST_TEST(mentions(error_of([&] { weights.prepack(Order::panel, bytes); }), "in place"));
  BOOST_TEST(mentions(error_of([&] { weights.prepack(Order::panel, std::span(bytes).last(543)); }),
                      "need 544"));
  BOOST_TEST((bytes == filled(4096, 7)));
}

BOOST_AUTO_TEST_SUITE_END()
