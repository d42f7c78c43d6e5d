// Many callers at once, on contexts that come and go. QUANTJIT_TEST_SOAK_SECONDS makes it last.
#include <fmt/format.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <random>
#include <thread>

#include "support/helpers.hpp"

using namespace test;

namespace {

using Clock = std::chrono::steady_clock;

constexpr int kCallers = 16;
constexpr int kCallsInWave = 24;

struct Case {
  AnyWeights weights;
  Floats x;
  Activations mode;
  Floats expected;
};

std::vector<Case> make_cases() {
  std::vector<Case> cases;
  for (const std::string& name : Format::names()) {
    const AnyWeights weights =
        AnyWeights::random(Format::find(name), Order::row_major, {75, 768}, 1);
    for (const std::size_t m : {1, kBatched}) {
      const Activations mode = kModes[cases.size() % 3 != 0 ? 1 : 0];
      const Floats x = gaussian(m * weights.in(), m);
      cases.push_back({weights, x, mode, multiply(contexts().back(), x, weights, mode)});
    }
  }
  return cases;
}

class Soak {
 public:
  // Every thread and context of a wave is gone at its end.
  void run_wave() {
    std::vector<std::jthread> callers;
    callers.reserve(kCallers);
    for (int caller = 0; caller < kCallers; ++caller)
      callers.emplace_back([this, seed = next_seed_++] { call(seed); });
    callers.clear();
    shared_.reset();
  }

  std::atomic<std::uint64_t> calls = 0;
  std::atomic<std::uint64_t> wrong = 0;

 private:
  Context shared_context(std::mt19937& random) {
    const std::scoped_lock lock(mutex_);
    if (!shared_ || random() % 100 == 0)
      shared_.emplace(quantjit::ContextOptions{.threads = 1 + random() % 4});
    return *shared_;
  }

  void call(unsigned seed) {
    std::mt19937 random(seed);
    // A wave keeps to a few cases, so that callers meet on the same kernels.
    const std::size_t first = seed / kCallers * 7;
    for (int i = 0; i < kCallsInWave; ++i, ++calls) {
      const Case& chosen = cases_[(first + random() % 7) % cases_.size()];
      const Context context = random() % 50 == 0 ? Context({.threads = 3}) : shared_context(random);
      const AnyWeights weights = chosen.weights.prepack(kOrders[random() % kOrders.size()]);
      if (!same_bits(multiply(context, chosen.x, weights, chosen.mode), chosen.expected)) ++wrong;
    }
  }

  const std::vector<Case> cases_ = make_cases();
  std::mutex mutex_;
  std::optional<Context> shared_;
  unsigned next_seed_ = 0;
};

std::string in_words(const Footprint& now) {
  return fmt::format("{} KiB of heap, {} KiB resident, {} mappings", now.heap_kib, now.resident_kib,
                     now.mappings);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(soak, *boost::unit_test::precondition(has_avx2))

BOOST_AUTO_TEST_CASE(results_stay_right_and_nothing_grows) {
  const char* setting = std::getenv("QUANTJIT_TEST_SOAK_SECONDS");
  const std::chrono::seconds length(setting != nullptr ? std::stoi(setting) : 0);
  Soak soak;
  const auto run_for = [&](Clock::duration duration) {
    const Clock::time_point end = Clock::now() + duration;
    for (int wave = 0; wave < 2 || Clock::now() < end; ++wave) soak.run_wave();
    return Footprint();
  };
  const Footprint early = run_for(length / 10);
  const Footprint late = run_for(length - length / 10);
  BOOST_TEST_MESSAGE(soak.calls << " calls; from " << in_words(early) << " to " << in_words(late));
  BOOST_TEST(soak.wrong == 0U);
  BOOST_TEST(late.code_mappings == early.code_mappings);
  BOOST_TEST(late.heap_kib < early.heap_kib + 256);
  // libc keeps some stacks and arenas, whose number takes a while to settle.
  if (setting == nullptr) return;
  BOOST_TEST(late.mappings <= early.mappings + 8);
  BOOST_TEST(late.resident_kib < early.resident_kib + 4096);
}

BOOST_AUTO_TEST_SUITE_END()
