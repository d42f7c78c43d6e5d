// What enters the kernel table, and what happens when nothing can.
#include "dispatch/kernels/table.hpp"

#include <latch>
#include <thread>

#include "dispatch/check/cross_check.hpp"
#include "formats/descriptor/catalog.hpp"
#include "formats/error.hpp"
#include "formats/reference/demanding_sample.hpp"
#include "runtime/ops/product.hpp"
#include "runtime/ops/trial_driver.hpp"
#include "support/blocks.hpp"

using namespace test;

namespace {

const qj::Selection& select_q4_0(qj::KernelTable& table, const qj::Variant& variant) {
  const auto [isa, why] = table.best();
  return table.select(table.entry(qj::find_format("q4_0"), qj::Order::panel, isa), variant, *why);
}

// The reason that the table gives for a kernel after `corrupt` has had its code.
std::string verdict_on(const qj::Variant& variant, const char* name_ends,
                       const std::function<void(qj::MachineCode&)>& corrupt) {
  qj::KernelTable table({qj::Isa::avx2, "a test"}, nullptr, qj::drive_on_trial, {},
                        [&](const std::string& name, qj::MachineCode& code) {
                          if (name.ends_with(name_ends)) corrupt(code);
                        });
  const qj::Selection& selection = select_q4_0(table, variant);
  BOOST_TEST(table.kernel_count() == (selection.kernel ? 1 : 0));
  return selection.reason;
}

// The constants precede the code. This drops one bit from one byte of the nibble mask.
void damage_mask(qj::MachineCode& code) { *std::ranges::find(code.bytes, 0x0F) = 0x0E; }

// Has the table serve a product of `m` rows, which must be right, and returns what served it.
const qj::Selection& serve(qj::KernelTable& table, std::int64_t m) {
  constexpr qj::Activations kMode = qj::Activations::i8;
  constexpr int kOut = 21;
  constexpr int kIn = 96;
  const qj::FormatPtr format = qj::find_format("q4_0");
  const qj::Selection* served = nullptr;
  const auto multiply = [&](const qj::Matrix& matrix, std::span<const float> x,
                            std::span<float> y) {
    const qj::Weights weights(format, matrix.stored, 1, {matrix.data, matrix.stored.size}, nullptr);
    const qj::ProductCall call = {&weights,
                                  kMode,
                                  m,
                                  {std::as_bytes(x).data(), qj::FloatType::f32, kIn},
                                  {std::as_writable_bytes(y).data(), qj::FloatType::f32, kOut}};
    const qj::Product product(table, call, 1);
    std::vector<std::uint8_t> prepared(product.prepared_bytes());
    qj::ScratchPool scratch(qj::ScratchPool::Choice::first_free);
    product.prepare(prepared.data(), {});
    product.compute(prepared.data(), scratch, {});
    served = &product.kernels().selection();
  };
  const qj::DemandingWeights weights(*format, kMode, kOut, kIn);
  const Floats x = qj::demanding_activations(*format, kMode, m, kIn);
  qj::CrossCheck(weights.matrix(), kMode, x).run({qj::Order::panel, 0, m}, multiply);
  return *served;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(table)

BOOST_AUTO_TEST_CASE(a_corrupted_kernel_is_refused, *boost::unit_test::precondition(has_avx2)) {
  for (const qj::Activations mode : {qj::Activations::f32, qj::Activations::i8}) {
    const qj::Variant direct = {mode, 1, 0};
    const qj::Variant batched = {mode, 4, 1};
    BOOST_TEST(mentions(verdict_on(direct, "x16", [](auto&) {}), "emitted and cross-checked"));
    BOOST_TEST(mentions(verdict_on(direct, "x16", damage_mask), "failed the cross-check"));
    BOOST_TEST(mentions(verdict_on(batched, ".expand", damage_mask), "failed the cross-check"));
    constexpr std::uint8_t kReturn = 0xC3;
    BOOST_TEST(
        mentions(verdict_on(batched, "x16", [&](auto& code) { code.bytes[code.entry] = kReturn; }),
                 "was refused"));
  }
}

BOOST_AUTO_TEST_CASE(a_refused_kernel_falls_to_the_next_isa,
                     *boost::unit_test::precondition(has_avx2)) {
  const auto isa_of = [](const Context& of) { return static_cast<qj::Isa>(of.info().isa); };
  const qj::Isa best = isa_of(contexts().back());
  // Each round refuses one more ISA. Only tiles of one row are wrong, such as a batch ends in.
  for (std::size_t next = contexts().size() - 1; next-- > 0;) {
    const qj::Isa expected = isa_of(contexts()[next]);
    const auto tamper = [&](const std::string& name, qj::MachineCode& code) {
      if (mentions(name, std::string(".") + qj::isa_name(expected) + ".")) return;
      if (mentions(name, "direct1x") || (mentions(name, "batched1x") && name.ends_with("expand")))
        damage_mask(code);
    };
    qj::KernelTable table({best, "a test"}, nullptr, qj::drive_on_trial, {}, tamper);
    BOOST_TEST((serve(table, 2).isa == best));
    BOOST_TEST(table.fallback() == nullptr);
    for (const int m : {1, 25}) {
      const qj::Selection& served = serve(table, m);
      BOOST_TEST((served.isa == expected));
      BOOST_TEST(mentions(served.reason, std::string(qj::isa_name(best)) + ".i8."));
      BOOST_TEST(mentions(served.reason, "was refused, because it failed the cross-check"));
      BOOST_TEST_REQUIRE(table.fallback() != nullptr);
      BOOST_TEST((table.fallback()->isa == expected));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_compiled_operation_is_checked_once_and_falls_like_a_kernel,
                     *boost::unit_test::precondition(has_avx2)) {
  static int runs = 0;
  static constexpr qj::CompiledCheck kSound = {"sound", [](qj::Isa) { ++runs; }};
  static constexpr qj::CompiledCheck kNarrow = {"narrow", [](qj::Isa isa) {
                                                  if (isa != qj::Isa::avx2)
                                                    qj::fail(qj::Fault::unsupported,
                                                             "it is too wide");
                                                }};
  static constexpr qj::CompiledCheck kWrong = {
      "wrong", [](qj::Isa) { qj::fail(qj::Fault::internal, "it is off"); }};
  const auto best = static_cast<qj::Isa>(contexts().back().info().isa);
  std::string log;
  qj::KernelTable table(
      {best, "a test"}, [&](const std::string& line) { log += line; }, nullptr);
  for (int use = 0; use < 2; ++use) BOOST_TEST((table.checked(kSound) == best));
  BOOST_TEST((runs == 1 && table.fallback() == nullptr && table.kernel_count() == 0));
  BOOST_TEST(log.empty());

  BOOST_TEST((table.checked(kNarrow) == qj::Isa::avx2));
  BOOST_TEST((table.fallback() != nullptr) == (best != qj::Isa::avx2));
  for (int use = 0; use < 2; ++use) BOOST_TEST((table.checked(kWrong) == qj::Isa::scalar));
  BOOST_TEST_REQUIRE(table.fallback() != nullptr);
  BOOST_TEST(table.fallback()->reason == std::string("served by the scalar reference: wrong.") +
                                             qj::isa_name(best) +
                                             " was refused, because it is off");
  BOOST_TEST(mentions(log, table.fallback()->reason));
  BOOST_TEST((table.checked(kSound) == best));
}

BOOST_AUTO_TEST_CASE(a_slow_emission_holds_up_no_other_call,
                     *boost::unit_test::precondition(has_avx2)) {
  BOOST_TEST(holds_in_child([] {
    std::latch emitting(1);
    std::latch others_done(1);
    qj::KernelTable table({qj::Isa::avx2, "a test"}, nullptr, qj::drive_on_trial, {},
                          [&](const std::string& name, qj::MachineCode& /*code*/) {
                            if (!mentions(name, "direct2x")) return;
                            emitting.count_down();
                            others_done.wait();
                          });
    const auto serves = [&](int rows) { return !select_q4_0(table, {.rows = rows}).refused; };
    serves(1);
    const std::jthread slow(serves, 2);
    emitting.wait();
    const bool warm_and_cold = serves(1) && serves(3);
    others_done.count_down();
    return warm_and_cold;
  }));
}

BOOST_AUTO_TEST_CASE(no_page_is_writable_and_executable) {
  const Context context;
  context.kernel(weights_of("q8_0", 1, q8_block(1)), 64);
  BOOST_TEST(Footprint().writable_code_mappings == 0);
}

BOOST_AUTO_TEST_CASE(the_key_is_the_descriptors_content,
                     *boost::unit_test::precondition(has_avx2)) {
  const std::string text = Format::find("q4_0").info().descriptor;
  const Context context({.threads = 1});
  const auto kernels_after = [&](const std::string& descriptor, Order order) {
    context.kernel(AnyWeights::random(Format::parse(descriptor), order, {1, 32}, 1), 1);
    return context.info().kernels;
  };
  BOOST_TEST(context.info().kernels == 0);
  BOOST_TEST(kernels_after(text, Order::panel) == 1);
  const std::string renamed =
      replaced(replaced(replaced(text, "q4_0", "mine"), "(q - 8)", "(a-8.0)"), "q.bits", "a.bits");
  BOOST_TEST(kernels_after(renamed, Order::panel) == 1);
  BOOST_TEST(kernels_after(text, Order::row_major) == 2);
  BOOST_TEST(kernels_after(replaced(text, "q - 8", "q - 7"), Order::panel) == 3);
  BOOST_TEST(context.info().fallback == nullptr);
}

BOOST_AUTO_TEST_CASE(a_float_format_says_that_the_exact_kernel_serves_i8) {
  const AnyWeights halves = weights_of("f16", 1, half(kOne));
  BOOST_TEST(contexts().back().kernel(halves, 1, Activations::i8).activations ==
             QJ_ACTIVATIONS_F32);
}

BOOST_AUTO_TEST_SUITE_END()
