#include <quantjit/authoring.hpp>

#include <algorithm>
#include <random>

#include "support/helpers.hpp"
#include "support/random_descriptor.hpp"

using namespace test;
using quantjit::Field;
using quantjit::Lowering;

namespace {

constexpr const char* kWithReservedBits = R"(
version = 1
name = "headed"
block_weights = 8
block_bytes = 4
row_header_bytes = 3
value = "d * q"
reserved = [{ byte = 3, width = 8 }, { scope = "row", byte = 0, width = 8 }]

[field]
d = { type = "f16", scope = "row", bits = [{ byte = 1, width = 16 }] }
q = { type = "int", bits = [{ byte = 0, width = 3, repeat = [[8, 3]] }] }
)";

Field field_named(const Format& format, const std::string& name) {
  const std::vector<Field> fields = Field::all_of(format);
  const auto found =
      std::ranges::find_if(fields, [&](const Field& field) { return field.info().name == name; });
  BOOST_REQUIRE(found != fields.end());
  return *found;
}

Bytes random_bytes(std::size_t count, std::mt19937& random) {
  Bytes bytes(count);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

// Packs other codes into a block or a row header, then the first ones again.
void check_round_trip(const Format& format, bool header, std::mt19937& random) {
  std::vector<Field> fields = Field::all_of(format);
  std::erase_if(fields,
                [&](const Field& field) { return (field.info().scope == QJ_SCOPE_ROW) != header; });
  const qj_format_info info = format.info();
  const Bytes original = random_bytes(header ? info.row_header_bytes : info.block_bytes, random);
  const Bytes other = random_bytes(original.size(), random);
  Bytes bytes = original;
  for (const Field& field : fields) field.pack(field.unpack(other), bytes);
  for (const Field& field : fields) {
    BOOST_TEST(field.unpack(bytes) == field.unpack(other), info.descriptor);
    field.pack(field.unpack(original), bytes);
  }
  BOOST_TEST((bytes == original), info.descriptor);
}

std::string general_steps(const std::string& name, const std::string& field, Order order) {
  const Format format = Format::find(name);
  return Lowering(format, order, {Isa::avx2, Activations::i8})
      .general_steps(field_named(format, field));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(authoring)

BOOST_AUTO_TEST_CASE(packing_inverts_unpacking) {
  std::mt19937 random(1);
  for (const std::string& name : Format::names()) {
    check_round_trip(Format::find(name), /*header=*/false, random);
  }
  for (unsigned seed = 0; seed < 100; ++seed) {
    const Format format = Format::parse(random_descriptor(seed));
    for (const bool header : {false, true}) check_round_trip(format, header, random);
  }
}

BOOST_AUTO_TEST_CASE(packing_keeps_reserved_bits) {
  const Format format = Format::parse(kWithReservedBits);
  Bytes header(3, std::byte{0xA5});
  Bytes block(4, std::byte{0xA5});
  field_named(format, "d").pack(std::array{0x3C00U}, header);
  field_named(format, "q").pack(std::array{0U, 1U, 2U, 3U, 4U, 5U, 6U, 7U}, block);
  Bytes row = header;
  row.insert(row.end(), block.begin(), block.end());
  BOOST_TEST((header.front() == std::byte{0xA5} && block.back() == std::byte{0xA5}));
  BOOST_TEST(AnyWeights(format, Order::row_major, {1, 8}, row).dequantize() ==
             Floats({0, 1, 2, 3, -4, -3, -2, -1}));
}

BOOST_AUTO_TEST_CASE(refused_codes_change_nothing) {
  const Field q = field_named(Format::find("iq2_xxs"), "q");
  const Bytes zeros(66);
  Bytes block = zeros;
  std::vector<std::uint32_t> codes(256, 1);
  const auto pack = [&] { q.pack(codes, block); };
  codes[9] = 2;
  BOOST_TEST(mentions(error_of(pack), "shares its bits"));
  codes[9] = 256;
  BOOST_TEST(mentions(error_of(pack), "does not fit the 8 bits"));
  codes.resize(8);
  BOOST_TEST(mentions(error_of(pack), "has 256 entries"));
  BOOST_TEST((block == zeros));
  BOOST_TEST(mentions(error_of([&] { q.unpack(Bytes(65)); }), "block of 66 bytes"));
  BOOST_TEST(mentions(error_of([&] { q.decode(0, 8); }), "no column 8"));
  BOOST_TEST(mentions(error_of([] { Field(Format::find("q4_0"), 2).info(); }), "no field 2"));
}

BOOST_AUTO_TEST_CASE(located_bits_give_the_stored_values) {
  // The value of each of these is the product of its fields.
  for (const char* name : {"bf16", "q8_0", "iq4_nl", "turbo3_b32", "tq3_1s"}) {
    const Format format = Format::find(name);
    const AnyWeights weights = AnyWeights::random(format, Order::row_major, {1, 256}, 2);
    Floats stored = weights.dequantize();
    quantjit::undo_transform(format, stored);
    for (std::size_t i = 0; i < stored.size(); ++i) {
      float product = 1;
      for (const Field& field : Field::all_of(format)) {
        const qj_field_place place = field.locate(i);
        const std::size_t size = format.info().block_bytes;
        const auto block = weights.bytes().subspan(place.block * size, size);
        std::uint32_t code = 0;
        for (std::size_t bit = 0; bit < field.info().width; ++bit) {
          code |= std::to_integer<unsigned>(block[place.bits[bit] / 8] >> place.bits[bit] % 8) % 2
                  << bit;
        }
        BOOST_TEST_REQUIRE(code == field.unpack(block)[place.entry]);
        product *= field.decode(code, place.column);
      }
      BOOST_TEST_REQUIRE(product == stored[i], boost::test_tools::tolerance(1e-4F));
    }
  }
}

BOOST_AUTO_TEST_CASE(any_isa_is_lowered_on_any_cpu) {
  const Format format = Format::find("q4_k");
  for (const Isa isa : {Isa::avx2, Isa::avx_vnni, Isa::avx512, Isa::avx512_vnni}) {
    const Lowering direct(format, Order::panel, {isa, Activations::i8, 2});
    const Lowering batched(format, Order::panel, {isa, Activations::i8, 100});
    BOOST_TEST(direct.info().isa == static_cast<qj_isa>(isa));
    BOOST_TEST(direct.functions().at(0).rows == 2);
    BOOST_TEST(batched.functions().at(0).rows == 0);
    BOOST_TEST(batched.functions().at(1).rows > 2);
    BOOST_TEST(mentions(direct.functions().at(0).plan, "dot8"));
  }
  BOOST_TEST(mentions(error_of([&] { Lowering(format, Order::panel, {Isa::scalar}).info(); }),
                      "vector ISAs only"));
}

BOOST_AUTO_TEST_CASE(any_descriptor_is_explained) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    const Lowering lowering(Format::parse(random_descriptor(seed)), kOrders[seed % kOrders.size()],
                            {Isa::avx2, Activations::i8});
    BOOST_TEST(mentions(lowering.info().arithmetic,
                        lowering.info().activations == QJ_ACTIVATIONS_I8 ? "CODE" : "because"));
    BOOST_TEST(lowering.functions().at(0).instructions_per_weight > 0);
  }
}

BOOST_AUTO_TEST_CASE(the_arithmetic_is_described) {
  const auto arithmetic = [](const std::string& name) -> std::string {
    return Lowering(Format::find(name), Order::panel, {.activations = Activations::i8})
        .info()
        .arithmetic;
  };
  BOOST_TEST(mentions(arithmetic("q4_0"), "weight = SCALE * (CODE - 8)"));
  BOOST_TEST(mentions(arithmetic("q4_k"), "SCALE * SUB_SCALE * CODE + OFFSET"));
  BOOST_TEST(mentions(arithmetic("iq1_m"), "0 to 18, looked up by"));
  BOOST_TEST(mentions(arithmetic("turbo3"), "rounded"));
  BOOST_TEST(mentions(arithmetic("f16"), "exact kernel serves i8, because w takes more than 256"));
}

BOOST_AUTO_TEST_CASE(general_lowerings_are_named) {
  BOOST_TEST(general_steps("q4_0", "q", Order::panel).empty());
  BOOST_TEST(general_steps("iq4_nl", "q", Order::panel).empty());
  BOOST_TEST(mentions(general_steps("iq2_xxs", "q", Order::panel), "gathers"));
  BOOST_TEST(mentions(general_steps("tq3_1s", "q", Order::row_major), "shift groups"));
  BOOST_TEST(general_steps("tq3_1s", "q", Order::panel).empty());

  const Format tiny = Format::parse(kWithReservedBits);
  BOOST_TEST(mentions(Lowering(tiny, Order::row_major).general_steps(field_named(tiny, "d")),
                      "lane-by-lane"));
  const Format curved = Format::parse(
      replaced(Format::find("q5_0").info().descriptor, "(q - 16)", "(0.5 * q * (q - 31))"));
  BOOST_TEST(mentions(Lowering(curved, Order::panel, {Isa::avx2, Activations::i8})
                          .general_steps(field_named(curved, "q")),
                      "a lookup in 2 parts"));
}

BOOST_AUTO_TEST_SUITE_END()
