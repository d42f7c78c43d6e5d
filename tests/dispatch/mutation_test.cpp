// The power of the cross-check: how many wrong kernels it refuses. QUANTJIT_TEST_MUTANTS=N tries
// that many which change a result.
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <map>

#include "dispatch/check/first_use.hpp"
#include "dispatch/tuning/tuning.hpp"
#include "formats/descriptor/catalog.hpp"
#include "formats/layout/repack.hpp"
#include "runtime/ops/trial_driver.hpp"
#include "support/helpers.hpp"
#include "support/mutants.hpp"

using namespace test;

namespace {

constexpr int kMutantsOfAKernel = 4;

// These are exit codes, so they avoid those that a crash could give.
enum Fate { kRefused = 64, kMissed, kHarmless, kCrashed };

// A kernel as a call would get it.
struct Subject {
  explicit Subject(qj::Random& random) {
    const auto one_of = [&](const auto& options) {
      return options[random.next() % options.size()];
    };
    format = one_of(qj::builtin_formats());
    order = static_cast<qj::Order>(one_of(kOrders));
    isa = static_cast<qj::Isa>(one_of(std::span(contexts()).subspan(1)).info().isa);
    const auto mode = static_cast<qj::Activations>(one_of(kModes));
    variant = qj::default_tuning(*format, order, isa, mode, qj::host_cpu())
                  .variant_for(mode, one_of(std::array{1, 1, 2, 5, 64, 64}));
    code = qj::emit_kernel(*format, order, target(), variant);
  }

  qj::Target target() const { return qj::host_cpu().target(isa); }
  std::string name() const {
    return fmt::format("{} {} {} {} {}x{}", format->name, qj::order_name(order), qj::isa_name(isa),
                       qj::mode_name(variant.mode), variant.rows, variant.tile_strips);
  }

  qj::FormatPtr format;
  qj::Order order;
  qj::Isa isa;
  qj::Variant variant;
  qj::KernelCode code;
};

// What decides whether a mutant is wrong: far more operands than the cross-check's, made in other
// ways, with no tolerance. Rows hold ordinary blocks, any bytes, or one byte over and over.
Floats results_of(const Subject& subject, const qj::Kernel& kernel) {
  constexpr int kRows = 1024;
  const qj::Format& format = *subject.format;
  const qj::Geometry by_row(format, qj::Order::row_major, kRows, 3 * format.unit_weights);
  std::vector<std::uint8_t> bytes(by_row.size);
  qj::fill_with_samples(by_row, 1, bytes.data());
  qj::Random random(2);
  for (int row = kRows / 2; row < kRows; ++row) {
    for (std::uint8_t& byte : std::span(bytes).subspan(row * by_row.stride, by_row.stride))
      byte = row < kRows - 256 ? random.next() : row;
  }
  const qj::Geometry geometry(format, subject.order, kRows, by_row.in);
  std::vector<std::uint8_t> packed(geometry.size);
  qj::repack({by_row, bytes.data()}, geometry, {0, kRows}, packed.data());

  const std::size_t count = subject.variant.rows * by_row.in;
  Floats results;
  for (const Floats& x : {gaussian(count, 3), Floats(count, 1), Floats(count, -1)}) {
    Floats y(subject.variant.rows * kRows);
    qj::drive_on_trial(kernel, {geometry, packed.data()}, x, y);
    results.insert(results.end(), y.begin(), y.end());
  }
  return results;
}

volatile bool passed_the_check = false;

Fate judge(const Subject& subject, const qj::KernelCode& code) {
  const qj::Kernel original(*subject.format, subject.target(), subject.variant, subject.code);
  const qj::Kernel mutant(*subject.format, subject.target(), subject.variant, code);
  const auto check = [&](const qj::Kernel& kernel) {
    return error_of(
        [&] { qj::check_first_use(*subject.format, subject.order, kernel, qj::drive_on_trial); });
  };
  if (mentions(check(mutant), "failed the cross-check")) return kRefused;
  passed_the_check = true;
  const Floats right = results_of(subject, original);
  Floats results;
  error_of([&] { results = results_of(subject, mutant); });
  const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  return std::ranges::equal(results, right, same) ? kHarmless : kMissed;
}

// A mutant may crash or never return. If it does so only after its check, it was missed.
Fate judge_in_child(const Subject& subject, const qj::KernelCode& code) {
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0);
    for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGVTALRM}) {
      struct sigaction action = {};
      action.sa_handler = [](int) { _exit(passed_the_check ? kMissed : kCrashed); };
      action.sa_flags = SA_ONSTACK;
      sigaction(number, &action, nullptr);
    }
    close(STDERR_FILENO);  // a damaged heap complains
    const itimerval patience = {.it_value = {.tv_sec = 1}};
    setitimer(ITIMER_VIRTUAL, &patience, nullptr);
    _exit(judge(subject, code));
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? static_cast<Fate>(WEXITSTATUS(status)) : kCrashed;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(mutation)

BOOST_AUTO_TEST_CASE(the_cross_check_refuses_99_percent_of_wrong_kernels,
                     *boost::unit_test::precondition(has_avx2) *
                         boost::unit_test::precondition(unsanitized)) {
  const char* asked = std::getenv("QUANTJIT_TEST_MUTANTS");
  const long wanted = asked != nullptr ? std::strtol(asked, nullptr, 10) : 1000;
  BOOST_TEST_REQUIRE(wanted > 0);
  qj::Random random(1);
  std::map<Fate, long> counts;
  while (counts[kRefused] + counts[kMissed] < wanted) {
    const Subject subject(random);
    // A check that refused everything would have the best score.
    qj::check_first_use(*subject.format, subject.order,
                        {*subject.format, subject.target(), subject.variant, subject.code},
                        qj::drive_on_trial);
    for (int i = 0; i < kMutantsOfAKernel; ++i) {
      qj::KernelCode code = subject.code;
      const bool expands = code.expand && i % 2 == 0;
      const std::string change =
          corrupt_one_instruction(expands ? *code.expand : code.multiply, random);
      const Fate fate = judge_in_child(subject, code);
      ++counts[fate];
      if (fate == kMissed) BOOST_TEST_MESSAGE("missed in " << subject.name() << ": " << change);
    }
  }
  BOOST_TEST_MESSAGE(fmt::format("{} refused, {} missed; not counted: {} harmless, {} crashed",
                                 counts[kRefused], counts[kMissed], counts[kHarmless],
                                 counts[kCrashed]));
  BOOST_TEST(counts[kRefused] >= 99 * counts[kMissed]);
}

BOOST_AUTO_TEST_SUITE_END()
