// Any valid descriptor is quantized well or refused. QUANTJIT_TEST_SEEDS=FIRST-LAST runs other
// seeds.
#include <cmath>
#include <cstdlib>
#include <sstream>

#include "support/helpers.hpp"
#include "support/random_descriptor.hpp"
#include "support/slow_search.hpp"

using namespace test;

namespace {

std::pair<unsigned, unsigned> seeds_or(const char* otherwise) {
  const char* seeds = std::getenv("QUANTJIT_TEST_SEEDS");
  unsigned first = 0;
  unsigned last = 0;
  char dash = 0;
  std::istringstream(seeds != nullptr ? seeds : otherwise) >> first >> dash >> last;
  BOOST_TEST_REQUIRE((dash == '-' && first <= last));
  return {first, last};
}

// Gaussian, as large or as small as weights are, or with heavy tails.
Floats sample_row(const Format& format, unsigned seed) {
  const std::uint64_t step = format.info().in_multiple;
  Floats row = gaussian((127 / step + 1) * step, seed);
  for (float& value : row) value *= seed % 3 == 0 ? 1 : seed % 3 == 1 ? 0.05F : std::abs(value);
  return row;
}

// Nothing if the format, or the range of these values, is refused.
std::optional<Floats> round_trip_if_accepted(const Format& format, const Floats& row) {
  try {
    return AnyWeights::quantize(format, Order::row_major, {1, row.size()}, row).dequantize();
  } catch (const quantjit::Error& error) {
    const bool unsupported = error.status() == QJ_ERROR_UNSUPPORTED;
    BOOST_TEST(mentions(error.what(), unsupported ? "cannot quantize" : "holds only values"));
    return std::nullopt;
  }
}

double distance(const Floats& a, const Floats& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += std::pow(double{a[i]} - b[i], 2);
  return std::sqrt(sum);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(quantize_random)

BOOST_AUTO_TEST_CASE(what_is_accepted_comes_near_a_slow_search) {
  const auto [first, last] = seeds_or(quick() ? "1-10" : "1-60");
  unsigned accepted = 0;
  double log_ratios = 0;
  for (unsigned seed = first; seed <= last; ++seed) {
    const std::string descriptor = small_random_descriptor(seed);
    const Format format = Format::parse(descriptor);
    const Floats row = sample_row(format, seed);
    const std::optional<Floats> decoded = round_trip_if_accepted(format, row);
    if (!decoded) continue;
    ++accepted;
    const double size = distance(row, Floats(row.size()));
    const double ours = distance(*decoded, row) / size;
    const double slow = distance(slow_round_trip(descriptor, row, seed), row) / size;
    // Where a few weights have many bits, the least error is a matter of luck.
    constexpr double kNegligible = 0.001;
    BOOST_TEST(ours <= 1.1 * slow + kNegligible, "seed " << seed << " loses " << ours << ", not "
                                                         << slow << ", in\n"
                                                         << descriptor);
    log_ratios += std::log((ours + kNegligible) / (slow + kNegligible));
  }
  const double mean_ratio = std::exp(log_ratios / accepted);
  BOOST_TEST_MESSAGE(accepted << " of " << last - first + 1 << " accepted, with " << mean_ratio
                              << " times the slow search's error on average");
  // Neither refusing everything nor a feeble slow search may pass.
  if (last - first < 50) return;
  BOOST_TEST(accepted >= (last - first) * 2 / 5);
  BOOST_TEST(mean_ratio >= 0.8);
}

BOOST_AUTO_TEST_CASE(formats_of_any_size_decode_to_finite_values) {
  const auto [first, last] = seeds_or(quick() ? "1-10" : "1-200");
  unsigned accepted = 0;
  for (unsigned seed = first; seed <= last; ++seed) {
    const Format format = Format::parse(random_descriptor(seed));
    Floats row = sample_row(format, seed);
    const float magnitude = std::array{1.0F, 1.0F, 0.0F, 1e-40F, 1e-12F, 1e4F, 1e30F}[seed % 7];
    for (float& value : row) value *= magnitude;
    const std::optional<Floats> decoded = round_trip_if_accepted(format, row);
    if (!decoded) continue;
    ++accepted;
    BOOST_TEST(std::isfinite(distance(*decoded, row)), "seed " << seed);
  }
  if (last - first >= 50) BOOST_TEST(accepted >= (last - first) / 5);
}

BOOST_AUTO_TEST_SUITE_END()
