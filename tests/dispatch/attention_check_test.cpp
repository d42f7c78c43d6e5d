// The steps of attention are checked before they serve, and a refused one falls to the next ISA.
#include "dispatch/check/first_use.hpp"
#include "dispatch/kernels/attention_kernels.hpp"
#include "formats/descriptor/catalog.hpp"
#include "runtime/ops/trial_driver.hpp"
#include "support/helpers.hpp"

namespace {

// Each program that has one arithmetic operation or one load changed.
std::vector<qj::Program> altered_programs(const qj::Program& sound) {
  using qj::Op;
  const std::map<Op, Op> others = {{Op::add_float, Op::subtract_float},
                                   {Op::subtract_float, Op::add_float},
                                   {Op::multiply_float, Op::add_float},
                                   {Op::load8_signed, Op::load8},
                                   {Op::shift_right_each, Op::shift_left_each},
                                   {Op::and_not, Op::bit_and},
                                   {Op::shift_right32, Op::shift_left32},
                                   {Op::add16, Op::add8},
                                   {Op::subtract32, Op::add32}};
  const std::vector<bool> live = sound.live();
  std::vector<qj::Program> altered;
  for (std::size_t i = 0; i < live.size(); ++i) {
    const Op op = sound.instructions[i].op;
    if (live[i] && others.contains(op))
      altered.emplace_back(sound).instructions[i].op = others.at(op);
    if (op == Op::store && sound.instructions[i].address.base != qj::Pointer::locals)
      altered.emplace_back(sound).instructions[i].address.offset += 64;
    // What is prefetched changes no result.
    if (op == Op::advance && sound.instructions[i].address.base != qj::Pointer::prefetch)
      altered.emplace_back(sound).instructions[i].address.offset -= 4;
  }
  return altered;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(attention_check, *boost::unit_test::precondition(test::has_avx2))

BOOST_AUTO_TEST_CASE(altered_steps_are_refused) {
  using Step = qj::AttentionStep;
  const std::pair<const char*, qj::AttentionVariant> steps[] = {
      {"q8_0", {.step = Step::mix, .tile = 32, .rows = 2, .width = 64, .sum_floats = 64}},
      {"q4_0", {.step = Step::score, .tile = 32, .rows = 2, .width = 32}},
      {"turbo3", {.step = Step::mix, .tile = 32, .rows = 1, .width = 128}},
      {"q5_1", {.step = Step::expand, .tile = 32, .width = 64, .columns = 16}},
      {"f32", {.step = Step::mix_expanded, .tile = 32, .rows = 3, .columns = 16, .sum_floats = 48}},
      {"f32", {.step = Step::softmax, .tile = 32, .biased = true, .capped = true}},
      {"q8_0", {.step = Step::round_keys, .tile = 32, .width = 96, .winograd = true}},
      {"q4_0", {.step = Step::round_values, .tile = 32, .width = 64, .winograd = true}},
      {"f32", {.step = Step::word_score, .tile = 32, .rows = 16, .width = 40, .winograd = true}},
      {"f32", {.step = Step::word_mix, .tile = 32, .rows = 16, .width = 24, .winograd = true}},
      {"f32",
       {.step = Step::word_softmax, .tile = 32, .biased = true, .capped = true, .winograd = true}}};
  for (const test::Context& context : std::span(test::contexts()).subspan(1)) {
    const auto isa = static_cast<qj::Isa>(context.info().isa);
    for (const auto& [name, variant] : steps) {
      const qj::FormatPtr format = qj::find_format(name);
      const auto verdict = [&, &variant = variant](const qj::Program& program) {
        return test::error_of([&] {
          qj::check_first_use(format.get(), isa, {variant, qj::assemble(program)});
        });
      };
      const qj::Program sound = qj::plan_attention(format.get(), isa, variant);
      BOOST_TEST(verdict(sound) == "no error");
      const std::vector<qj::Program> altered = altered_programs(sound);
      BOOST_TEST(altered.size() >= 6);
      for (const qj::Program& program : altered) {
        BOOST_TEST_INFO(name << " on " << qj::isa_name(isa) << ", change "
                             << &program - altered.data());
        BOOST_TEST(test::mentions(verdict(program), "failed the cross-check"));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_refused_step_falls_to_the_next_isa_and_says_so) {
  const auto& all = test::contexts();
  const auto isa_of = [&](std::size_t index) {
    return static_cast<qj::Isa>(all[index].info().isa);
  };
  const qj::FormatPtr format = qj::find_format("q8_0");
  // Each round refuses one more ISA, and the last leaves the interpreter.
  for (std::size_t next = all.size() - 1; next-- > 0;) {
    const auto tamper = [&](const std::string& name, qj::MachineCode& code) {
      constexpr std::uint8_t kReturn = 0xC3;
      if (test::mentions(name, "mix") &&
          !test::mentions(name, qj::isa_name(isa_of(next)) + std::string(".")))
        code.bytes[code.entry] = kReturn;
    };
    qj::KernelTable table({isa_of(all.size() - 1), "a test"}, nullptr, qj::drive_on_trial, {},
                          tamper);
    const qj::AttentionKernels in_words(
        table, {format, format, 64, 64, 136, 40, qj::Activations::i8, false, true});
    BOOST_TEST((in_words.isa == isa_of(next) && in_words.words.has_value() == (next != 0)));
    const qj::AttentionKernels kernels(
        table, {format, format, 64, 64, 136, 4, qj::Activations::f32, false});
    BOOST_TEST((kernels.isa == isa_of(next)));
    BOOST_TEST_REQUIRE(table.fallback() != nullptr);
    BOOST_TEST((table.fallback()->isa == isa_of(next)));
    BOOST_TEST(test::mentions(table.fallback()->reason, "mix4x64 was refused"));
  }
}

BOOST_AUTO_TEST_SUITE_END()
