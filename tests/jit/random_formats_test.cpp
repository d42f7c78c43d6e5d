// Any valid descriptor gets correct kernels. QUANTJIT_TEST_SEEDS=FIRST-LAST runs other seeds.
#include <cstdlib>
#include <quantjit/authoring.hpp>
#include <sstream>

#include "support/custom_format.hpp"
#include "support/kernel_check.hpp"
#include "support/random_descriptor.hpp"

using namespace test;

BOOST_AUTO_TEST_SUITE(random_formats)

BOOST_AUTO_TEST_CASE(every_kernel_matches_the_interpreter) {
  const char* seeds = std::getenv("QUANTJIT_TEST_SEEDS");
  unsigned first = 0;
  unsigned last = 0;
  char dash = 0;
  std::istringstream(seeds != nullptr ? seeds : "1-96") >> first >> dash >> last;
  BOOST_TEST_REQUIRE((dash == '-' && first <= last));
  unsigned with_integers = 0;
  for (unsigned seed = first; seed <= last; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const Format format = Format::parse(random_descriptor(seed));
    with_integers += format.info().i8_group != 0 ? 1 : 0;
    const std::uint64_t step = format.info().in_multiple;
    const quantjit::Shape shape = {17 + seed % 23, (1 + seed % 3 + 40 / step) * step};
    const AnyWeights weights = AnyWeights::random(format, Order::row_major, shape, seed);
    BOOST_TEST(std::ranges::equal(
        weights.prepack(Order::panel).prepack(Order::input_major).prepack(Order::row_major).bytes(),
        weights.bytes()));
    check_kernels(weights, gaussian(24 * shape.in, seed), {1 + seed % 9, 24});
    if (format.info().rotation == 0 && format.info().i8_group != 0 && !quick())
      check_one_hot(weights);
  }
  // Otherwise a change to the generator or the regrouping could leave one kind of kernel untested.
  if (const unsigned count = last - first + 1; count >= 96) {
    BOOST_TEST(with_integers >= count / 4);
    BOOST_TEST(with_integers <= count * 3 / 4);
  }
}

// Random descriptors seldom have these.
BOOST_AUTO_TEST_CASE(lifts_and_signs_of_any_span_stay_in_integers) {
  unsigned seed = 0;
  for (const auto& [bits, lift] : {std::pair(2, 5), std::pair(6, 60), std::pair(7, 2)}) {
    for (const auto& [scales, flags] : {std::pair(32, 8), std::pair(16, 16), std::pair(8, 8)}) {
      const Format format =
          custom(fmt::format("d * (s - 11) * (1 - 2 * minus) * (q - 3 + {} * raised)", lift),
                 {half("d"),
                  {"s", 5, scales},
                  {"minus", 1, flags},
                  {"raised", 1, 2 * flags},
                  {"q", bits, 256}},
                 256);
      const quantjit::Lowering lowering(format, Order::panel, {.activations = Activations::i8});
      const std::string arithmetic = lowering.info().arithmetic;
      BOOST_TEST(mentions(arithmetic, fmt::format("plus {} * raised", lift)));
      BOOST_TEST(mentions(arithmetic, "negated by minus"));
      ++seed;
      check_kernels(AnyWeights::random(format, Order::row_major, {19, 512}, seed),
                    gaussian(std::size_t{24} * 512, seed), {1, 24});
    }
  }
}

// A lookup goes by parts of 16 entries, and past 128 by halves.
BOOST_AUTO_TEST_CASE(tables_of_many_small_integers_stay_in_integers) {
  for (const int bits : {5, 6, 7, 8}) {
    std::string table = "table = [";
    for (int code = 0; code < 1 << bits; ++code) table += fmt::format("{},", code * 37 % 251);
    const Format format = custom("d * q", {half("d"), {"q", bits, 64, table + "]"}});
    BOOST_TEST(format.info().i8_group != 0);
    check_kernels(AnyWeights::random(format, Order::row_major, {19, 128}, bits),
                  gaussian(std::size_t{24} * 128, bits), {1, 24});
  }
}

BOOST_AUTO_TEST_CASE(a_table_is_rounded_to_its_own_step_or_refused) {
  const auto with_step = [](const std::string& step) {
    return custom("d * q",
                  {half("d"), {"q", 2, 64, "table = [-9.1, 0.01, 3.3, 50]\ni8_step = " + step}});
  };
  const Format format = with_step("0.25");
  BOOST_TEST(format.info().i8_group != 0);
  BOOST_TEST(format.info().fingerprint != with_step("0.5").info().fingerprint);
  check_kernels(AnyWeights::random(format, Order::row_major, {19, 128}, 1),
                gaussian(std::size_t{24} * 128, 1), {1, 24});
  for (const char* step : {"0.2", "0", "-1", "1e-42"})
    BOOST_TEST(mentions(error_of([&] { with_step(step); }), "255 steps span zero and the table"));
}

BOOST_AUTO_TEST_SUITE_END()
