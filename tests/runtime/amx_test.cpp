// AMX's tiles. The cases that need them are skipped elsewhere, and tests/amx runs them in an
// emulator.
#include <sys/syscall.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <quantjit/tuning.hpp>
#include <thread>

#include "dispatch/check/cross_check.hpp"
#include "dispatch/kernels/amx_session.hpp"
#include "dispatch/kernels/kernel_set.hpp"
#include "dispatch/tuning/profile_file.hpp"
#include "formats/descriptor/catalog.hpp"
#include "formats/reference/demanding_sample.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/ops/amx_race.hpp"
#include "runtime/ops/trial_driver.hpp"
#include "support/guarded.hpp"
#include "support/helpers.hpp"
#include "support/random_descriptor.hpp"

using namespace test;

namespace {

constexpr std::array kModesOfTiles = {Activations::w8a8, Activations::bf16};

boost::test_tools::assertion_result has_amx(boost::unit_test::test_unit_id /*unit*/) {
  const char* promised = std::getenv("QUANTJIT_TEST_BEST_ISA");
  boost::test_tools::assertion_result result(
      qj_isa_available(QJ_ISA_AMX) != 0 || (promised != nullptr && promised == std::string("amx")));
  result.message() << "this CPU has no AMX; tests/amx emulates one";
  return result;
}

boost::test_tools::assertion_result has_only_vnni(boost::unit_test::test_unit_id /*unit*/) {
  boost::test_tools::assertion_result result(qj_isa_available(QJ_ISA_AVX512_VNNI) != 0 &&
                                             qj_isa_available(QJ_ISA_AMX) == 0);
  result.message() << "it needs AVX-512 VNNI without AMX";
  return result;
}

boost::test_tools::assertion_result has_not_asked_for_tiles(boost::unit_test::test_unit_id /*id*/) {
  constexpr int kGetPermissions = 0x1022;
  std::uint64_t permitted = 0;
  syscall(SYS_arch_prctl, kGetPermissions, &permitted);
  boost::test_tools::assertion_result result((permitted >> 18 & 1) == 0);
  result.message() << "an earlier suite has got the tiles for this process";
  return result;
}

// No race decides there.
Context on_tiles(const Format& format, std::uint64_t threads = 1) {
  quantjit::Profile profile;
  for (const Activations mode : kModesOfTiles)
    profile = profile.with({format, Order::panel, Isa::amx, mode}, {{"amx_rows", 1}});
  return Context({.isa = Isa::amx, .threads = threads, .profile = profile});
}

qj::Profile with_amx_rows(const qj::Format& format, qj::Activations mode, int rows) {
  const qj::TuningTarget target = {format, qj::Order::panel, qj::Isa::amx, mode};
  qj::Profile profile;
  profile.entries[target.shared_key()][qj::find_knob("amx_rows")] = rows;
  return profile;
}

// The cross-check, with W and x hard against guard pages.
void check_on_tiles(const Format& format, Order order, const quantjit::Shape& shape,
                    std::int64_t m) {
  const Context context = on_tiles(format);
  const qj::Format& inner = *format.handle()->format;
  for (const Activations mode : kModesOfTiles) {
    const auto wanted = static_cast<qj::Activations>(mode);
    const qj::DemandingWeights weights(inner, wanted, shape.out, shape.in);
    const Floats x = qj::demanding_activations(inner, wanted, m, shape.in);
    const auto multiply_guarded = [&](const qj::Matrix& packed, std::span<const float> rows,
                                      std::span<float> y) {
      const Guarded<std::byte> bytes(std::as_bytes(std::span(packed.data, packed.stored.size)),
                                     Against::end, false);
      const AnyWeights view(format, order, shape, bytes.values());
      const qj_kernel_info kernel = context.kernel(view, m, mode);
      BOOST_TEST(kernel.amx == 1, kernel.reason);
      context.matmulWT(Guarded<float>(rows, Against::end, false).values(), view, y, mode);
    };
    const qj::CrossCheck check(weights.matrix(), wanted, x);
    BOOST_TEST_INFO_SCOPE(format.name() << " " << qj::mode_name(wanted) << ", " << shape.out
                                        << " x " << shape.in << ", M = " << m);
    BOOST_TEST(check.is_conclusive());
    BOOST_TEST(error_of([&] {
                 check.run({static_cast<qj::Order>(order), 0, m, m}, multiply_guarded);
               }) == "no error");
  }
}

// From turn to turn the order, the sizes and the last tile change. Every fourth has several spans.
void check_in_turn(const Format& format, unsigned turn) {
  const std::uint64_t step = format.info().in_multiple;
  const std::uint64_t in = ((turn % 4 == 0 ? 530 : 70) / step + 1) * step;
  check_on_tiles(format, kOrders[turn % 3], {17 + turn % 23, in}, 17 + turn * 7 % 37);
}

double largest_gap(const Floats& a, const Floats& b) {
  double gap = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double difference = std::abs(a[i] - b[i]) / (1 + std::abs(b[i]));
    gap = std::max(gap, std::isnan(difference) ? HUGE_VAL : difference);
  }
  return gap;
}

qj::AmxConfig current_config() {
  qj::AmxConfig config;
  asm volatile("sttilecfg %0" : "=m"(config));
  return config;
}

// Calls `change` with the first instruction of the tiles that has this opcode and prefix.
auto on_opcode(std::uint8_t opcode, int prefix, void (*change)(std::uint8_t* vex)) {
  return [=](qj::MachineCode& code) {
    for (std::size_t at = code.entry; at + 4 < code.bytes.size(); ++at) {
      std::uint8_t* vex = &code.bytes[at];
      if (vex[0] == 0xC4 && (vex[1] & 0x1F) == 2 && (vex[2] & 3) == prefix && vex[3] == opcode)
        return change(vex);
    }
  };
}

}  // namespace

BOOST_AUTO_TEST_SUITE(amx)

BOOST_AUTO_TEST_CASE(the_tiles_serve_from_where_they_win_for_good) {
  const qj::BatchCost vectors = {.fixed = 6, .for_row = 1};
  BOOST_TEST(qj::break_even({6, 0.25}, vectors) == 1);
  BOOST_TEST(qj::break_even({40, 0.25}, vectors) == 64);
  BOOST_TEST(qj::break_even({300, 0.25}, vectors) == 512);
  BOOST_TEST(qj::break_even({400, 0.25}, vectors) == qj::kNoBatch);
  BOOST_TEST(qj::break_even({6, 0.98}, vectors) == qj::kNoBatch);
  BOOST_TEST(qj::break_even({0, 1.1}, vectors) == qj::kNoBatch);
  // As from a clock that is too coarse.
  BOOST_TEST(qj::break_even({0, 0}, {0, 0}) == qj::kNoBatch);
}

BOOST_AUTO_TEST_CASE(a_profile_fixes_the_choice_and_auto_follows_it) {
  using enum qj::Activations;
  const auto choice = [](const char* name, qj::Activations tuned, int amx_rows,
                         qj::Activations wanted, std::uint64_t rows, qj::Isa isa = qj::Isa::amx) {
    const qj::FormatPtr format = qj::find_format(name);
    qj::KernelTable table({isa, "a test"}, nullptr, nullptr,
                          with_amx_rows(*format, tuned, amx_rows));
    const auto [mode, tiles] = qj::choose_mode(table, format, qj::Order::row_major, wanted, {rows});
    return std::string(qj::mode_name(mode)) + (tiles ? " on tiles" : "");
  };
  BOOST_TEST(choice("q4_k", w8a8, 40, w8a8, 39) == "w8a8");
  BOOST_TEST(choice("q4_k", w8a8, 40, w8a8, 40) == "w8a8 on tiles");
  BOOST_TEST(choice("q4_k", w8a8, 1, w8a8, 4) == "w8a8");
  BOOST_TEST(choice("q4_k", w8a8, qj::kNoBatch, w8a8, UINT64_MAX) == "w8a8");
  BOOST_TEST(choice("q4_k", w8a8, 40, w8a8, 512, qj::Isa::avx512_vnni) == "w8a8");
  BOOST_TEST(choice("q4_k", w8a8, 40, i8, 512) == "i8");
  BOOST_TEST(choice("q4_k", w8a8, 40, w7a7, 512) == "w7a7");
  BOOST_TEST(choice("q4_k", w8a8, 40, automatic, 39) == "i8");
  BOOST_TEST(choice("q4_k", w8a8, 40, automatic, 40) == "w8a8 on tiles");
  BOOST_TEST(choice("q2_k", w8a8, 40, automatic, 512) == "w8a8 on tiles");
  BOOST_TEST(choice("q8_0", bf16, 40, automatic, 39) == "i8");
  BOOST_TEST(choice("q8_0", bf16, 40, automatic, 40) == "bf16 on tiles");
  BOOST_TEST(choice("bf16", bf16, 40, automatic, 512) == "bf16 on tiles");
  BOOST_TEST(choice("f16", bf16, 40, automatic, 512) == "w12a12");
  BOOST_TEST(choice("bf16", bf16, 40, w12a12, 512) == "w12a12");
}

BOOST_AUTO_TEST_CASE(bf16_is_closer_than_the_i8_that_it_replaces) {
  const Floats x = gaussian(4 * 256, 1);
  const AnyWeights w =
      AnyWeights::quantize(Format::find("q8_0"), Order::panel, {64, 256}, gaussian(64 * 256, 2));
  const auto y = [&](Activations mode) { return multiply(contexts().front(), x, w, mode); };
  BOOST_TEST(largest_gap(y(Activations::bf16), y(Activations::f32)) <
             largest_gap(y(Activations::i8), y(Activations::f32)));
}

BOOST_AUTO_TEST_CASE(a_profile_from_before_amx_still_applies) {
  qj::Cpu cpu = qj::cpu_with({~0U, ~0U, ~0U, ~0U, 0x600E7, 0, ~0U});
  cpu.name = "Xeon";
  const qj::FormatPtr format = qj::find_format("q4_k");
  const TemporaryFolder folder;
  qj::Cpu as_seen_before = cpu;
  as_seen_before.amx = false;
  record_in_profile(folder / "profile.toml", as_seen_before,
                    {*format, qj::Order::panel, qj::Isa::avx512_vnni, qj::Activations::i8},
                    {{qj::find_knob("streams"), 3}});
  const qj::Profile profile = load_profile(folder / "profile.toml", cpu);
  BOOST_TEST(profile.problems.empty());
  BOOST_TEST(profile.count_values(qj::Isa::amx) == 1);
  BOOST_TEST(
      profile.tuning({*format, qj::Order::panel, qj::Isa::amx, qj::Activations::i8}, cpu).streams ==
      3);
}

// A system without the tiles refuses them as a sandbox would.
BOOST_AUTO_TEST_CASE(a_refusal_leaves_the_call_to_the_vectors,
                     *boost::unit_test::precondition(has_only_vnni)) {
  const qj::FormatPtr format = qj::find_format("q4_0");
  qj::KernelTable table({qj::Isa::amx, "a test"}, nullptr, qj::drive_on_trial);
  BOOST_TEST(!qj::choose_mode(table, format, qj::Order::panel, qj::Activations::w8a8, {512}).amx);
  BOOST_TEST_REQUIRE(table.fallback() != nullptr);
  BOOST_TEST((table.fallback()->isa == qj::Isa::avx512_vnni));
  BOOST_TEST(mentions(table.fallback()->reason, "the system refuses AMX's tiles"));
}

// First of those with tiles, since a child inherits them.
BOOST_AUTO_TEST_CASE(so_does_a_small_signal_stack,
                     *boost::unit_test::precondition(has_amx) *
                         boost::unit_test::precondition(has_not_asked_for_tiles)) {
  BOOST_TEST(holds_in_child([] {
    static std::array<std::byte, 8192> memory;
    const stack_t stack = {memory.data(), 0, memory.size()};
    const AnyWeights w = AnyWeights::random(Format::find("q4_0"), Order::panel, {20, 64}, 1);
    const Floats x = gaussian(32 * w.in(), 1);
    const Context context = on_tiles(w.format());
    return sigaltstack(&stack, nullptr) == 0 &&
           same_bits(multiply(context, x, w, Activations::w8a8),
                     multiply(Context({.isa = Isa::avx512_vnni}), x, w, Activations::w8a8)) &&
           context.info().fallback != nullptr &&
           mentions(context.info().fallback, "signal stack is too small");
  }));
}

BOOST_AUTO_TEST_CASE(each_thread_keeps_its_configuration,
                     *boost::unit_test::precondition(has_amx)) {
  const AnyWeights w = AnyWeights::random(Format::find("q4_0"), Order::panel, {20, 64}, 1);
  const Floats x = gaussian(37 * w.in(), 1);
  const Context context = on_tiles(w.format());
  BOOST_TEST_REQUIRE(context.kernel(w, 37, Activations::w8a8).amx == 1);
  const Floats expected = multiply(context, x, w, Activations::w8a8);
  BOOST_TEST(current_config().palette == 0);
  std::jthread([&] {
    const qj::AmxConfig theirs = {.palette = 1, .row_bytes = {8, 12}, .rows = {3, 2}};
    qj::AmxSession other_library;
    other_library.use(theirs);
    BOOST_TEST(same_bits(multiply(context, x, w, Activations::w8a8), expected));
    BOOST_TEST((current_config().row_bytes == theirs.row_bytes));
    BOOST_TEST((current_config().rows == theirs.rows));
  }).join();
}

BOOST_AUTO_TEST_CASE(a_corrupted_kernel_is_refused, *boost::unit_test::precondition(has_amx)) {
  constexpr int kF3 = 2;
  constexpr int kF2 = 3;
  const auto drop = [](std::uint8_t* vex) { std::fill_n(vex, 5, 0x90); };
  const auto make_signed = [](std::uint8_t* vex) { vex[2] |= kF2; };
  const auto take_other_x = [](std::uint8_t* vex) { vex[4] ^= 1; };
  const auto take_other_w = [](std::uint8_t* vex) { vex[2] ^= 8; };
  using enum qj::Activations;
  const std::pair<qj::Activations, std::function<void(qj::MachineCode&)>> damages[] = {
      {w8a8, on_opcode(0x5E, kF3, drop)},         {w8a8, on_opcode(0x5E, kF3, make_signed)},
      {w8a8, on_opcode(0x5E, kF3, take_other_x)}, {w8a8, on_opcode(0x49, kF2, drop)},
      {bf16, on_opcode(0x5C, kF3, drop)},         {bf16, on_opcode(0x5C, kF3, take_other_w)}};
  for (const auto& damage : damages) {
    BOOST_TEST_INFO_SCOPE("damage " << &damage - damages);
    const auto tamper = [&](const std::string& name, qj::MachineCode& code) {
      if (name.find(".amx.") != std::string::npos && !name.ends_with("expand")) damage.second(code);
    };
    qj::KernelTable table({qj::Isa::amx, "a test"}, nullptr, qj::drive_on_trial, {}, tamper);
    const qj::KernelSet kernels(table, qj::find_format("q4_0"), qj::Order::panel, damage.first, 96,
                                qj::KernelSet::Batches::one, true);
    BOOST_TEST((kernels.selection().isa == qj::Isa::avx512_vnni));
    BOOST_TEST(mentions(kernels.selection().reason, "failed the cross-check"));
  }
}

BOOST_AUTO_TEST_CASE(one_race_decides_for_all_contexts, *boost::unit_test::precondition(has_amx)) {
  const AnyWeights w = AnyWeights::random(Format::find("q4_1"), Order::panel, {20, 64}, 1);
  std::vector<std::string> verdicts;
  const auto log = [&](std::string_view line) {
    if (line.find(": ") == std::string_view::npos) verdicts.emplace_back(line);
  };
  const Context first({.threads = 1, .log = log});
  const Context second({.threads = 1, .log = log});
  BOOST_TEST(first.info().isa == QJ_ISA_AMX);
  BOOST_TEST(mentions(first.kernel(w, 1, Activations::automatic).name, ".avx512-vnni.i8."));
  BOOST_TEST(verdicts.empty());
  const std::uint64_t serve = first.kernel(w, 512, Activations::automatic).amx;
  BOOST_TEST(second.kernel(w.prepack(Order::row_major), 512, Activations::automatic).amx == serve);
  BOOST_TEST_REQUIRE(verdicts.size() == 1);
  BOOST_TEST(mentions(verdicts[0], serve != 0 ? "rows on is faster than" : "lost its race"));
  BOOST_TEST(!first.info().fallback, first.info().fallback);
}

BOOST_AUTO_TEST_CASE(any_kind_of_format_can_race, *boost::unit_test::precondition(has_amx)) {
  std::string log;
  const Context context({.threads = 1, .log = [&](std::string_view line) { log += line; }});
  unsigned turn = 0;
  for (const char* name : {"q8_0", "bf16", "turbo3", "iq4_ks"}) {
    const Format format = Format::find(name);
    const AnyWeights w =
        AnyWeights::random(format, kOrders[turn++ % 3], {16, format.info().in_multiple}, 1);
    log.clear();
    const bool serve = context.kernel(w, 512, Activations::automatic).amx != 0;
    BOOST_TEST(mentions(log, serve ? "rows on is faster than" : "lost its race"));
  }
  BOOST_TEST(!context.info().fallback, context.info().fallback);
}

BOOST_AUTO_TEST_CASE(experts_and_threads_give_the_results_of_the_vectors,
                     *boost::unit_test::precondition(has_amx)) {
  constexpr std::uint64_t kRows = 45;
  constexpr quantjit::Shape kShape = {.out = 70, .in = 544, .experts = 4};
  const Format format = Format::find("q4_0");
  const AnyWeights w = AnyWeights::random(format, Order::panel, kShape, 1);
  const Floats x = gaussian(kRows * kShape.in, 1);
  // The experts get 45, 38, 6 and 1 rows.
  std::vector<std::int32_t> experts;
  for (int row = 0; row < kRows; ++row)
    experts.insert(experts.end(), {0, row == 0 ? 3 : row % 7 == 0 ? 2 : 1});
  const Context tiles = on_tiles(format, 2);
  const Context vectors({.isa = Isa::avx512_vnni, .threads = 1});
  for (const Activations mode : kModesOfTiles) {
    for (const bool routed : {false, true}) {
      BOOST_TEST_INFO_SCOPE("mode " << static_cast<int>(mode) << ", routed " << routed);
      Floats y(kRows * kShape.out * (routed ? 2 : 1));
      const quantjit::Matmul call =
          routed ? quantjit::Matmul(x, w, y, {.activations = mode, .chosen = 2, .experts = experts})
                 : quantjit::Matmul(x, w.expert(1), y, mode);
      const auto result_of = [&](const auto& run) {
        std::ranges::fill(y, NAN);
        run();
        return y;
      };
      BOOST_TEST(tiles.kernel(call).amx == 1);
      const Floats on_pool = result_of([&] { tiles.matmulWT(call); });
      const Floats on_host = result_of([&] {
        Bytes workspace(tiles.workspace_size(call));
        tiles.prepare(call, workspace, 0, 1);
        const std::jthread other([&] { tiles.compute(call, workspace, 1, 2); });
        tiles.compute(call, workspace, 0, 2);
      });
      BOOST_TEST(same_bits(on_host, on_pool));
      const Floats expected = result_of([&] { vectors.matmulWT(call); });
      BOOST_TEST(largest_gap(on_pool, expected) <= (mode == Activations::w8a8 ? 0 : 1e-4));
    }
  }
  BOOST_TEST(!vectors.info().fallback, vectors.info().fallback);
}

BOOST_AUTO_TEST_CASE(every_built_in_format_matches_the_interpreter,
                     *boost::unit_test::precondition(has_amx)) {
  unsigned turn = 0;
  for (const qj::FormatPtr& format : qj::builtin_formats())
    check_in_turn(Format::find(format->name), turn++);
}

BOOST_AUTO_TEST_CASE(so_do_random_descriptors, *boost::unit_test::precondition(has_amx)) {
  for (unsigned seed = 1; seed <= 32; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    check_in_turn(Format::parse(random_descriptor(seed)), seed);
  }
}

BOOST_AUTO_TEST_SUITE_END()
