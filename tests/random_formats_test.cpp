// Any valid descriptor gets correct kernels. QUANTJIT_TEST_SEEDS=FIRST-LAST runs other seeds.
#include <cstdlib>
#include <sstream>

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
  }
  // Otherwise a change to the generator or the regrouping could leave one kind of kernel untested.
  if (const unsigned count = last - first + 1; count >= 96) {
    BOOST_TEST(with_integers >= count / 4);
    BOOST_TEST(with_integers <= count * 3 / 4);
  }
}

BOOST_AUTO_TEST_SUITE_END()
