// Choosing the ISA.
#include "dispatch/cpu/cpu.hpp"

#include "support/blocks.hpp"

using namespace test;

namespace {

std::string chosen(const qj::Cpu& cpu, std::optional<qj::Isa> option, const char* variable) {
  return qj::isa_name(qj::choose_isa(cpu, option, variable).isa);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cpu)

BOOST_AUTO_TEST_CASE(the_best_isa_under_both_caps_is_chosen) {
  const qj::Cpu skylake = {.avx2 = true, .avx512 = true};
  BOOST_TEST(chosen({}, {}, nullptr) == "scalar");
  BOOST_TEST(chosen(skylake, {}, "") == "avx512");
  BOOST_TEST(chosen({.avx2 = true, .avx_vnni = true}, {}, nullptr) == "avx-vnni");
  BOOST_TEST(chosen(skylake, qj::Isa::avx512, "AVX2") == "avx2");
  BOOST_TEST(chosen(skylake, qj::Isa::scalar, "avx2") == "scalar");
  BOOST_TEST(
      mentions(error_of([&] { chosen(skylake, qj::Isa::avx_vnni, nullptr); }), "use avx512"));
  BOOST_TEST(mentions(error_of([&] { chosen(skylake, {}, "avx512-vnni"); }), "QUANTJIT_ISA asks"));
  BOOST_TEST(mentions(error_of([&] { chosen(skylake, {}, "sse"); }), "names no ISA"));
}

BOOST_AUTO_TEST_CASE(an_isa_needs_the_cpu_and_the_operating_system) {
  const auto best = [](const qj::CpuidBits& bits) {
    return chosen(qj::cpu_with(bits), {}, nullptr);
  };
  const std::uint32_t basic = 0x7FFEFBFF;     // Skylake-SP's leaf 1
  const std::uint32_t extended = 0xD39FFFFB;  // and its leaf 7
  BOOST_TEST(best({basic, extended, 0, 0, 0xE7}) == "avx512");
  BOOST_TEST(best({basic, extended, 1 << 11, 0, 0xE7}) == "avx512-vnni");
  BOOST_TEST(best({basic, extended, 1 << 11, 0, 0x7}) == "avx2");
  BOOST_TEST(best({basic, extended, 1 << 11, 1 << 4, 0x7}) == "avx-vnni");
  BOOST_TEST(best({basic, extended & ~(1U << 30), 0, 0, 0xE7}) == "avx2");
  BOOST_TEST(best({basic, extended, 0, 1 << 4, 0x3}) == "scalar");
  BOOST_TEST(best({basic & ~(1U << 27), extended, 0, 0, 0xE7}) == "scalar");
}

BOOST_AUTO_TEST_CASE(amx_needs_both_products_and_a_system_that_saves_the_tiles) {
  const auto best = [](std::uint32_t leaf7_edx, std::uint64_t xcr0, std::uint32_t leaf7_1_eax) {
    return chosen(qj::cpu_with({~0U, ~0U, ~0U, leaf7_1_eax, xcr0, 0, leaf7_edx}), {}, nullptr);
  };
  BOOST_TEST(best(~0U, 0x600E7, ~0U) == "amx");
  BOOST_TEST(best(~0U, 0x200E7, ~0U) == "avx512-vnni");
  BOOST_TEST(best(~0U, 0x600E7, 0) == "avx512-vnni");
  for (const int bit : {22, 24, 25}) BOOST_TEST(best(~(1U << bit), 0x600E7, ~0U) == "avx512-vnni");
}

BOOST_AUTO_TEST_CASE(further_features_join_only_the_best_isa) {
  const auto target = [](std::uint32_t leaf7_ecx, std::uint32_t leaf7_1_eax, qj::Isa isa) {
    return qj::cpu_with({~0U, ~0U, leaf7_ecx, leaf7_1_eax, 0xE7}).target(isa);
  };
  constexpr std::uint32_t kVnni = 1 << 11;
  constexpr std::uint32_t kVbmi = 1 << 1;
  constexpr std::uint32_t kGfni = 1 << 8;
  const qj::Isa best = qj::Isa::avx512_vnni;
  BOOST_TEST((target(kVnni | kVbmi, 0, best) == best));
  BOOST_TEST((target(kVnni | kVbmi | kGfni, 0, best) == qj::Target(best).with(qj::kAvx512Vbmi)));
  BOOST_TEST((target(kVnni, 1 << 5, best) == qj::Target(best).with(qj::kAvx512Bf16)));
  BOOST_TEST((target(~0U, ~0U, qj::Isa::avx512) == qj::Isa::avx512));
}

BOOST_AUTO_TEST_CASE(cores_with_defaults_of_their_own_are_recognized) {
  const auto core = [](std::uint32_t signature, bool avx512) {
    return qj::cpu_with({~0U, ~0U, 0, 0, avx512 ? 0xE7U : 0x7U, signature}).core;
  };
  BOOST_TEST((core(0x00B00F21, true) == qj::Core::zen5));
  BOOST_TEST((core(0x00A10F11, true) == qj::Core::zen4));
  BOOST_TEST((core(0x00A00F11, false) == qj::Core::other));  // Zen 3
  BOOST_TEST((core(0x00050654, true) == qj::Core::other));   // Skylake-SP
}

BOOST_AUTO_TEST_CASE(this_cpu_is_detected_and_what_it_lacks_is_an_error) {
  const Context context;
  if (const char* expected = std::getenv("QUANTJIT_TEST_BEST_ISA")) {
    BOOST_TEST(qj_isa_name(context.info().isa) == std::string(expected));
  }
  BOOST_TEST((qj_isa_available(QJ_ISA_AVX2) != 0) == (__builtin_cpu_supports("avx2") != 0));
  BOOST_TEST((qj_isa_available(QJ_ISA_AVX512) != 0) == (__builtin_cpu_supports("avx512bw") != 0));
  for (const Isa isa : {Isa::avx2, Isa::avx_vnni, Isa::avx512, Isa::avx512_vnni, Isa::amx}) {
    const bool available = qj_isa_available(static_cast<qj_isa>(isa)) != 0;
    BOOST_TEST(
        mentions(error_of([&] { Context({.isa = isa}); }), available ? "no error" : "cannot run"));
  }
  if (qj_isa_available(QJ_ISA_AVX2) == 0) {
    BOOST_TEST(
        mentions(context.kernel(weights_of("q8_0", 1, q8_block(1)), 1).reason, "lacks AVX2"));
    BOOST_TEST(mentions(context.info().fallback, "served by the interpreter"));
  }
}

BOOST_AUTO_TEST_CASE(the_variable_caps_a_context) {
  const ScopedVariable cap("QUANTJIT_ISA", "scalar");
  BOOST_TEST(Context().info().isa == QJ_ISA_SCALAR);
}

BOOST_AUTO_TEST_SUITE_END()
