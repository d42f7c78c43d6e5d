// What `jitbench tune` keeps, on a stopwatch that reads the knobs and not the time.
#define BOOST_TEST_MODULE tuner

#include <boost/test/unit_test.hpp>

#include "runtime/system/process.hpp"
#include "speed/tuning/search.hpp"

using namespace jitbench;

namespace {

Isa best_isa() { return static_cast<Isa>(Context({.threads = 1}).info().isa); }

boost::test_tools::assertion_result emits_kernels(boost::unit_test::test_unit_id /*unit*/) {
  boost::test_tools::assertion_result result = best_isa() != Isa::scalar;
  result.message() << "the interpreter has nothing to tune";
  return result;
}

struct Tuner {
  Tuner() {
    for (const qj_knob_info& info : quantjit::knobs()) {
      for (const std::int64_t value : std::span(info.candidates, info.candidate_count)) {
        if (std::string_view(info.name) == kKnob && value != usual) others.push_back(value);
      }
    }
  }
  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;
  ~Tuner() {
    std::error_code error;
    std::filesystem::remove(path, error);
  }

  // Returns the value that the file then holds. `seconds` takes a value and a round.
  std::int64_t search(const std::function<double(std::int64_t, int)>& seconds) const {
    const auto stopwatch = [&](Probe&, const std::vector<Entrant>& entrants, int rounds,
                               const Pace&) {
      std::vector<Timing> timings;
      for (const Entrant& entrant : entrants) {
        Timing& timing = timings.emplace_back();
        for (int round = 0; round < rounds; ++round)
          timing.seconds_by_round.push_back(seconds(entrant.profile.get(target, knob), round));
      }
      return timings;
    };
    record(path, target, {});
    Search(subject, target.activations, {target.order}, {.isa = target.isa, .threads = 1}, path,
           stopwatch)
        .run(Clock::time_point::max(), Clock::time_point::max());
    const Profile kept = Profile::load(path);
    BOOST_TEST(kept.get(target, "tile_rows") == Profile().get(target, "tile_rows"));
    return kept.get(target, knob);
  }

  static constexpr const char* kKnob = "prefetch_bytes";
  std::filesystem::path path = std::filesystem::temp_directory_path() /
                               ("quantjit-tuner-" + std::to_string(qj::process_id()));
  TuningTarget target = {Format::find("q8_0"), Order::panel, best_isa(), Activations::i8};
  Subject subject = {target.format, {{.out = 16, .in = 1024}}};
  const char* knob = kKnob;  // that the stopwatch reads
  std::int64_t usual = Profile().get(target, kKnob);
  std::vector<std::int64_t> others;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(tuner, Tuner, *boost::unit_test::precondition(emits_kernels))

BOOST_AUTO_TEST_CASE(the_fastest_value_is_kept_though_others_win_too) {
  const std::int64_t fastest = others.at(1);
  BOOST_TEST(search([&](std::int64_t value, int) {
               return value == fastest ? 0.5 : value == usual ? 1 : 0.8;
             }) == fastest);
}

BOOST_AUTO_TEST_CASE(a_cache_keeps_the_fastest_tile) {
  knob = "attention_tile";
  subject.shapes.clear();
  BOOST_TEST(search([](std::int64_t value, int) { return value == 64 ? 0.5 : 1; }) == 64);
}

BOOST_AUTO_TEST_CASE(a_slight_or_unsteady_gain_is_not) {
  BOOST_TEST(search([&](std::int64_t value, int round) {
               if (value == others.at(0)) return round < 5 ? 0.5 : 1.1;
               return value == usual ? 1 : 0.98;
             }) == usual);
}

BOOST_AUTO_TEST_CASE(a_stale_value_gives_way_to_the_default) {
  record(path, target, {{kKnob, others.at(0)}});
  BOOST_TEST(search([&](std::int64_t value, int) { return value == usual ? 1 : 2; }) == usual);
}

BOOST_AUTO_TEST_SUITE_END()
