// What users have stored, and programs that they have compiled, must keep working. Never change a
// file in stored/version1 to make these pass.
#include <cstring>

#include "dispatch/tuning/profile_file.hpp"
#include "formats/descriptor/catalog.hpp"
#include "support/kernel_check.hpp"

using namespace test;

namespace {

const std::filesystem::path kVersion1 = QUANTJIT_SOURCE_DIR "/tests/data/stored/version1";

}  // namespace

BOOST_AUTO_TEST_SUITE(stored)

BOOST_AUTO_TEST_CASE(a_descriptor_gives_its_bytes_the_same_values_in_every_order) {
  const Format format = Format::load(kVersion1 / "descriptor.toml");
  const Floats values = read_floats(kVersion1 / "values.f32");
  BOOST_TEST(format.info().fingerprint == 0x614672783204B16CU);
  const std::array names = {"row-major.bin", "input-major.bin", "panel.bin"};
  for (std::size_t i = 0; i < kOrders.size(); ++i) {
    const Bytes bytes = read_file(kVersion1 / names[i]);
    const AnyWeights weights(format, kOrders[i], {19, 160}, bytes);
    BOOST_TEST(same_bits(weights.dequantize(), values), names[i]);
    if (kOrders[i] == Order::panel)
      check_kernels(weights, gaussian(kBatched * 160, 1), {1, kBatched});
  }
}

BOOST_AUTO_TEST_CASE(a_profile_applies_whole) {
  const qj::Cpu cpu = {.name = "Sample CPU", .avx2 = true};
  const qj::Profile profile = qj::load_profile(kVersion1 / "profile.toml", cpu);
  BOOST_TEST(profile.problems.empty());
  const auto tuning = [&](const qj::FormatPtr& format) {
    return profile.tuning({*format, qj::Order::panel, qj::Isa::avx2, qj::Activations::i8}, cpu);
  };
  qj::Tuning expected = {.direct_rows = 3,
                         .tile_rows = 5,
                         .tile_strips = 2,
                         .tile_unroll = 4,
                         .block_units = 3,
                         .block_rows = 70,
                         .block_strips = 9,
                         .direct_unroll = 6,
                         .direct_strips = 40,
                         .streams = 7,
                         .prefetch_bytes = 333,
                         .share_work = 12345};
  // The knobs that came later keep their defaults.
  const qj::Tuning defaults = qj::default_tuning(*qj::find_format("q4_k"), qj::Order::panel,
                                                 qj::Isa::avx2, qj::Activations::i8, cpu);
  for (const qj::Knob& knob : qj::knobs()) {
    if (knob.has(qj::Knob::kAttention)) expected.*knob.member = defaults.*knob.member;
  }
  BOOST_TEST((tuning(qj::find_format("q4_k")) == expected));
  // Entries are found by a hash of the descriptor's meaning, which must not drift.
  BOOST_TEST(tuning(qj::find_format("iq2_xs")).streams == 11);
  BOOST_TEST(tuning(qj::find_format("turbo3")).streams == 12);
  BOOST_TEST(tuning(qj::load_format(kVersion1 / "descriptor.toml")).streams == 13);
}

BOOST_AUTO_TEST_SUITE_END()
