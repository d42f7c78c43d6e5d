#include <fmt/format.h>
#include <quantjit/tuning.hpp>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <random>
#include <thread>

#include "dispatch/tuning/profile_file.hpp"
#include "formats/descriptor/catalog.hpp"
#include "support/helpers.hpp"

using namespace test;
using quantjit::KnobValues;
using quantjit::Profile;
using quantjit::TuningTarget;

namespace {

Isa best_isa() { return static_cast<Isa>(contexts().back().info().isa); }

boost::test_tools::assertion_result emits_kernels(boost::unit_test::test_unit_id /*unit*/) {
  return best_isa() != Isa::scalar;
}

TuningTarget target_of(const std::string& format, Order order = Order::panel) {
  return {Format::find(format), order, best_isa(), Activations::i8};
}

Context context_with(const Profile& profile, std::uint64_t threads = 1) {
  return Context({.threads = threads, .profile = profile});
}

std::string problems_of(const Profile& profile) {
  const Context context = context_with(profile);
  const char* problems = context.info().profile_problems;
  return problems != nullptr ? problems : "none";
}

// Half are ends of the range; the rest are spread evenly over its orders of magnitude.
KnobValues random_values(std::mt19937& random) {
  KnobValues values;
  for (const qj_knob_info& knob : quantjit::knobs()) {
    const double position = std::clamp(std::uniform_real_distribution(-0.5, 1.5)(random), 0.0, 1.0);
    const double offset = std::pow(knob.most - knob.least + 1, position) - 1;
    values.push_back({knob.name, knob.least + std::llround(offset)});
  }
  return values;
}

double relative_difference(const Floats& actual, const Floats& expected) {
  double difference = 0;
  double magnitude = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += std::abs(actual[i] - expected[i]);
    magnitude += std::abs(expected[i]);
  }
  return difference / magnitude;
}

// A file with two entries.
struct Recorded {
  Recorded() {
    Profile::record(path, q4_k, {{"streams", 7}});
    Profile::record(path, q8_0, {{"streams", 9}});
  }
  static std::string text_of(const std::filesystem::path& file) {
    const Bytes bytes = read_file(file);
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  void write(const std::string& text) const { write_text(path, text); }
  std::int64_t streams(const TuningTarget& target) const {
    return Profile::load(path).get(target, "streams");
  }

  TemporaryFolder folder;
  std::filesystem::path path = folder / "profile.toml";
  TuningTarget q4_k = target_of("q4_k");
  TuningTarget q8_0 = target_of("q8_0");
  std::int64_t default_streams = Profile().get(q4_k, "streams");
};

}  // namespace

BOOST_AUTO_TEST_SUITE(profile, *boost::unit_test::precondition(emits_kernels))

BOOST_AUTO_TEST_CASE(defaults_and_candidates_are_legal) {
  for (const qj::Knob& knob : qj::knobs()) {
    for (const std::int64_t value : knob.candidates) {
      BOOST_TEST((value >= knob.least && value <= knob.most), knob.name << " = " << value);
    }
  }
  for (const qj::FormatPtr& format : qj::builtin_formats()) {
    for (const qj::Isa isa : qj::kIsas) {
      for (const qj::Activations mode : {qj::Activations::f32, qj::Activations::i8}) {
        const qj::Tuning tuning = default_tuning(*format, qj::Order::panel, isa, mode, qj::Cpu{});
        BOOST_TEST((within_scratch_limit(tuning, *format) == tuning), format->name);
        for (const qj::Knob& knob : qj::knobs()) {
          const int value = tuning.*knob.member;
          BOOST_TEST((value >= knob.least && value <= knob.most), knob.name << " = " << value);
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(any_legal_values_match_the_interpreter) {
  const std::vector<std::string> names = Format::names();
  std::mt19937 random(1);
  for (unsigned trial = 0; trial < (quick() ? 6 : 90); ++trial) {
    const TuningTarget target{Format::find(names[random() % names.size()]), kOrders[trial % 3],
                              best_isa(), kModes[trial % kModes.size()]};
    const Context tuned =
        context_with(Profile().with(target, random_values(random)), 1 + random() % 3);
    const quantjit::Shape shape{1 + random() % 150,
                                target.format.info().in_multiple * (1 + random() % 5)};
    const AnyWeights w = AnyWeights::random(target.format, target.order, shape, trial);
    for (const std::uint64_t m : {1 + random() % 4, 5 + random() % 50}) {
      const Floats x = gaussian(m * shape.in, trial);
      const auto served =
          static_cast<Activations>(tuned.kernel(w, m, target.activations).activations);
      const Floats expected = multiply(contexts().front(), x, w, served);
      BOOST_TEST_INFO("trial " << trial << ", " << target.format.name() << ", m = " << m);
      BOOST_TEST(relative_difference(multiply(tuned, x, w, target.activations), expected) < 1e-5);
    }
    BOOST_TEST(!tuned.info().fallback, tuned.info().fallback);
  }
}

BOOST_AUTO_TEST_CASE(i8_on_panels_keeps_its_bits) {
  const TuningTarget target = target_of("q6_k");
  const AnyWeights w = AnyWeights::random(target.format, Order::panel, {48, 1024}, 1);
  const Floats x = gaussian(512 * w.in(), 2);
  const Floats untuned = multiply(contexts().back(), x, w, Activations::i8);
  std::mt19937 random(2);
  for (int trial = 0; trial < (quick() ? 1 : 8); ++trial) {
    const Context tuned = context_with(Profile().with(target, random_values(random)), 2);
    for (const std::size_t m : {1, 2, 5, 8, 33, 512}) {
      BOOST_TEST(same_bits(multiply(tuned, std::span(x).first(m * w.in()), w, Activations::i8),
                           std::span(untuned).first(m * w.out())));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_workspace_still_serves_every_order) {
  const TuningTarget target = target_of("q4_0");
  const Context tuned = context_with(Profile().with(target, {{"tile_rows", 5}}));
  const AnyWeights panels = AnyWeights::random(target.format, Order::panel, {20, 64}, 1);
  const AnyWeights rows = panels.prepack(Order::row_major);
  const Floats x = gaussian(kBatched * rows.in(), 1);
  Floats y(kBatched * rows.out());
  const quantjit::Matmul on_panels(x, panels, y, Activations::i8);
  Bytes workspace(tuned.workspace_size(on_panels));
  tuned.prepare(on_panels, workspace, 0, 1);
  tuned.compute(quantjit::Matmul(x, rows, y, Activations::i8), workspace, 0, 1);
  BOOST_TEST(same_bits(y, multiply(tuned, x, rows, Activations::i8)));
}

BOOST_AUTO_TEST_CASE(the_largest_blocks_are_lowered) {
  const TuningTarget target = target_of("q4_k");
  KnobValues largest;
  for (const qj_knob_info& knob : quantjit::knobs()) largest.push_back({knob.name, knob.most});
  const Profile profile = Profile().with(target, largest);
  const auto get = [&](const char* knob) { return profile.get(target, knob); };
  const std::int64_t sums = 16 * get("block_strips") * get("block_rows");
  const std::int64_t expanded = 16 * get("tile_strips") * 256 * get("block_units");
  BOOST_TEST(4 * (sums + expanded) < 2 << 20);
}

BOOST_AUTO_TEST_CASE(bad_arguments_are_refused) {
  TuningTarget target = target_of("q4_k");
  const auto refusal = [&](const char* knob, std::int64_t value) {
    return error_of([&] { Profile().with(target, {{knob, value}}); });
  };
  BOOST_TEST(mentions(refusal("streams", 0), "streams must be from 1"));
  BOOST_TEST(mentions(refusal("warp", 1), "no knob 'warp'"));
  BOOST_TEST(mentions(refusal(nullptr, 1), "NULL"));
  target.isa = Isa::scalar;
  BOOST_TEST(mentions(refusal("streams", 1), "no kernels to tune"));
}

BOOST_FIXTURE_TEST_CASE(entries_follow_content_order_and_mode, Recorded) {
  const std::string descriptor = q4_k.format.info().descriptor;
  TuningTarget other = q4_k;
  other.format = Format::parse(replaced(descriptor, "\"q4_k\"", "\"renamed\""));
  BOOST_TEST(streams(other) == 7);
  other.activations = Activations::f32;
  BOOST_TEST(streams(other) != 7);
  BOOST_TEST(streams(target_of("q4_k", Order::row_major)) != 7);
  BOOST_TEST(streams(target_of("q5_k")) != 7);
}

BOOST_AUTO_TEST_CASE(bf16_takes_the_entries_of_f32_where_that_serves) {
  const TuningTarget exact = {Format::find("f16"), Order::panel, Isa::avx2, Activations::f32};
  TuningTarget rounded = exact;
  rounded.activations = Activations::bf16;
  BOOST_TEST(Profile().with(exact, {{"streams", 7}}).get(rounded, "streams") == 7);
}

BOOST_FIXTURE_TEST_CASE(the_variable_applies_unless_a_profile_is_given, Recorded) {
  Profile::record(path, q4_k, {{"tile_rows", 7}});
  const ScopedVariable variable("QUANTJIT_PROFILE", path);
  const AnyWeights w = AnyWeights::random(q4_k.format, Order::panel, {16, 256}, 1);
  const Context loaded({.threads = 1});
  BOOST_TEST(loaded.info().tuned_values == 3);
  BOOST_TEST(mentions(loaded.kernel(w, kBatched, Activations::i8).name, "batched7x"));
  BOOST_TEST(context_with(Profile()).info().tuned_values == 0);
}

BOOST_FIXTURE_TEST_CASE(a_bad_entry_is_set_aside_alone, Recorded) {
  const std::string good = text_of(path);
  for (const auto& [from, to, reason] : std::vector<std::array<std::string, 3>>{
           {"streams = 7", "streams = 0", "knobs.streams: must be an integer from 1"},
           {"streams = 7", "streams = 4294967303", "must be an integer"},
           {"streams = 7", "streams = 7, warp = 1", "no such knob"},
           {"streams = 7", "streams = 7, tile_rows = 3", "order is 'all'"},
           {"streams = 7", R"(streams = 7, "\u001B" = 1)", "knobs.?:"},
           {"content = \"", "content = \"x", "hexadecimal"},
           {"isa = \"", "isa = \"future-", "cannot run"}}) {
    write(replaced(good, from, to));
    BOOST_TEST(mentions(problems_of(Profile::load(path)), reason));
    BOOST_TEST(streams(q4_k) == default_streams);
    BOOST_TEST(streams(q8_0) == 9);
    Profile::record(path, q4_k, {{"streams", 5}});
    BOOST_TEST(streams(q4_k) == 5);
  }
}

BOOST_FIXTURE_TEST_CASE(a_damaged_file_is_set_aside_and_kept, Recorded) {
  const std::string good = text_of(path);
  int backups = 0;
  for (const std::string& damaged :
       {good.substr(0, good.rfind('"')), replaced(good, "version = 1", "version = 2"),
        std::string("version = 1\ncpu = { a = 3 }"), std::string("\0\xFF", 2)}) {
    write(damaged);
    BOOST_TEST(mentions(problems_of(Profile::load(path)), "the profile is set aside"));
    BOOST_TEST(streams(q4_k) == default_streams);
    const std::string backup = fmt::format("profile.toml.damaged-{}", ++backups);
    BOOST_TEST(mentions(Profile::record(path, q4_k, {{"streams", 5}}), backup));
    BOOST_TEST(text_of(folder / backup) == damaged);
    BOOST_TEST(problems_of(Profile::load(path)) == "none");
  }
}

BOOST_FIXTURE_TEST_CASE(recording_changes_only_its_values_in_the_users_text, Recorded) {
  const std::string good = text_of(path);
  const std::string header = good.substr(good.find("[[cpu"), good.find("]]") - good.find("[[cpu"));
  const std::string knobs = "knobs = { streams = 7 }\norder = \"panel\"\n";
  const std::string subtable = "order = 'panel'\n" + header.substr(1) + ".knobs] # mine\n";
  for (const auto& [before, after] : std::vector<std::array<std::string, 2>>{
           {"order='panel'\nknobs={streams=0x07}  # 7\n",
            "order='panel'\nknobs={streams=12, tile_unroll = 2}  # 7\n"},
           {"order = 'panel'\n\tknobs.streams = 7 # größer\n# next\n",
            "order = 'panel'\n\tknobs.streams = 12 # größer\n\tknobs.tile_unroll = 2\n# next\n"},
           {subtable + "  streams = 7\n", subtable + "  streams = 12\n  tile_unroll = 2\n"},
           {subtable, subtable + "streams = 12\ntile_unroll = 2\n"}}) {
    for (const bool is_from_windows : {false, true}) {
      const auto file_with = [&](const std::string& entry) {
        std::string text = is_from_windows ? "\xEF\xBB\xBF" : "";
        for (const char c : "# für später\n" + replaced(good, knobs, entry) + "# the end")
          text += c == '\n' && is_from_windows ? "\r\n" : std::string(1, c);
        return text;
      };
      write(file_with(before));
      BOOST_TEST(Profile::record(path, q4_k, {{"streams", 12}}).empty());
      BOOST_TEST(Profile::record(path, q4_k, {{"tile_unroll", 2}}).empty());
      BOOST_TEST(text_of(path) == file_with(after));
      BOOST_TEST(Profile::record(path, target_of("q6_k"), {{"streams", 3}}).empty());
      BOOST_TEST(text_of(path).starts_with(file_with(after)));
      BOOST_TEST(streams(target_of("q6_k")) == 3);
    }
  }
}

BOOST_FIXTURE_TEST_CASE(text_that_cannot_stay_as_it_is_is_not_lost, Recorded) {
  write(replaced(text_of(path), "{ streams = 7 }", "{ streams = 7, warp = 1 } # why"));
  BOOST_TEST(Profile::record(path, q4_k, {{"streams", 5}}).empty());
  BOOST_TEST(mentions(text_of(path), "\n# knobs = { streams = 7, warp = 1 } # why\n"));
  BOOST_TEST(problems_of(Profile::load(path)) == "none");

  for (const std::string start : {"# only a note", "version = 1 # and no entry\n"}) {
    write(start);
    BOOST_TEST(Profile::record(path, q4_k, {{"streams", 5}}).empty());
    BOOST_TEST((text_of(path).starts_with(start) && streams(q4_k) == 5));
  }
  const std::string closed = "version = 1\ncpu = { other = [{}] } # nothing can follow this\n";
  write(closed);
  BOOST_TEST(mentions(Profile::record(path, q4_k, {{"streams", 5}}), "profile.toml.original-1"));
  BOOST_TEST((text_of(folder / "profile.toml.original-1") == closed && streams(q4_k) == 5));
}

BOOST_FIXTURE_TEST_CASE(the_log_hears_of_a_missing_file, Recorded) {
  std::string heard;
  const Context context({.log = [&](std::string_view line) { heard += line; },
                         .profile = Profile::load(folder / "missing.toml")});
  BOOST_TEST(mentions(heard, "missing.toml': No such file"));
}

BOOST_FIXTURE_TEST_CASE(a_newer_cpus_entries_are_set_aside_and_kept, Recorded) {
  const qj::Cpu older = {.name = "a \"virtual\" CPU", .avx2 = true};
  const qj::Cpu newer = {older.name, true, true, true, true};
  const qj::FormatPtr format = qj::find_format("q4_k");
  record_in_profile(path, newer,
                    {*format, qj::Order::panel, qj::Isa::avx512_vnni, qj::Activations::i8},
                    {{qj::find_knob("streams"), 3}});
  const qj::Profile on_older = load_profile(path, older);
  BOOST_TEST(on_older.entries.empty());
  BOOST_TEST(mentions(on_older.problems.at(0), "but this is 'a \"virtual\" CPU, avx2"));

  Profile::record(path, q4_k, {{"streams", 5}});
  BOOST_TEST(problems_of(Profile::load(path)) == "none");
  BOOST_TEST(load_profile(path, newer).count_values(qj::Isa::avx512_vnni) == 1);
}

BOOST_FIXTURE_TEST_CASE(tuners_share_a_file_with_a_reader, Recorded) {
  const std::vector<qj_knob_info> knobs = quantjit::knobs();
  std::atomic<int> writing = 2;
  const auto tune = [&](const TuningTarget& target) {
    for (const qj_knob_info& knob : knobs) Profile::record(path, target, {{knob.name, knob.least}});
    --writing;
  };
  const std::jthread first(tune, q4_k);
  const std::jthread second(tune, q8_0);
  while (writing > 0) {
    BOOST_TEST_REQUIRE(problems_of(Profile::load(path)) == "none");
#ifdef _WIN32  // an open file cannot be replaced, so a reader that never rests would starve them
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
#endif
  }
  BOOST_TEST(context_with(Profile::load(path)).info().tuned_values == 2 * knobs.size());
}

BOOST_AUTO_TEST_SUITE_END()
