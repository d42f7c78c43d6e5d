// Attention against its definition, on the dequantized caches.
#include <quantjit/tuning.hpp>

#include <cmath>
#include <numeric>
#include <random>
#include <tuple>

#include "formats/half.hpp"
#include "support/attention_case.hpp"
#include "support/guarded.hpp"
#include "support/random_descriptor.hpp"

using namespace test;
using quantjit::AttentionOptions;

namespace {

constexpr double kAttentionRounding = 3e-6;
// What words cost on these samples, which is far less than their bound.
constexpr double kWordRounding = 1e-3;

AttentionCase simple_case(const Format& format, const TestCache::Shape& shape,
                          const AttentionOptions& options) {
  return {{format, shape, false, 1}, {format, shape, true, 2}, options};
}

AttentionCase simple_case(const char* format, const TestCache::Shape& shape,
                          const AttentionOptions& options) {
  return simple_case(Format::find(format), shape, options);
}

void check_on_every_isa(const AttentionCase& sample) {
  for (const Context& context : contexts()) {
    BOOST_TEST_INFO_SCOPE(qj_isa_name(context.info().isa));
    BOOST_TEST(sample.error(sample.attend(context)) < kAttentionRounding);
    if (context.info().isa != QJ_ISA_SCALAR) BOOST_TEST(context.info().fallback == nullptr);
  }
}

// Those that take words for enough rows.
std::span<const Context> emitting_contexts() { return std::span(contexts()).subspan(1); }

// With few rows, whose kernels decode as they go, with many, and in words.
void check_format(const Format& format, std::uint64_t width) {
  check_on_every_isa(simple_case(format, {1, 37, 2, width}, {.heads = 6}));
  check_on_every_isa(
      simple_case(format, {1, 37, 1, width}, {.tokens = 5, .heads = 5, .causal = true}));
  const AttentionCase in_words =
      simple_case(format, {1, 37, 1, width},
                  {.activations = Activations::w8a8, .tokens = 7, .heads = 5, .causal = true});
  for (const Context& context : emitting_contexts()) {
    BOOST_TEST_INFO_SCOPE(qj_isa_name(context.info().isa));
    BOOST_TEST(in_words.error(in_words.attend(context)) < kWordRounding);
    BOOST_TEST(!context.info().fallback, context.info().fallback);
  }
}

// Runs of hidden positions, of zeros and of other values, some of them longer than a tile.
Floats patchy_mask(std::size_t count, std::mt19937& random) {
  Floats mask;
  while (mask.size() < count) {
    const std::size_t run = random() % 2 == 0 ? 1 + random() % 4 : random() % 300;
    const std::array values = {-INFINITY, 0.0F, -0.125F * static_cast<float>(random() % 16)};
    mask.insert(mask.end(), run, values[random() % 3]);
  }
  return mask;
}

// A random choice of every option.
struct RandomAttention {
  explicit RandomAttention(unsigned seed) : random(seed), sample(make()) {
    AttentionOptions& options = sample.options;
    const std::uint64_t stored = sample.keys.view().positions;
    std::uint64_t positions = stored;
    if (one_in(3)) {
      positions = 1 + random() % 400;
      for (std::int32_t next = 0; rows.size() < options.sequences * positions; ++next) {
        if (one_in(seed % 2 == 0 ? 3 : 200)) next = random() % stored;
        rows.push_back(one_in(150) ? -1 : next % stored);
      }
      options.rows = rows;
    }
    while (one_in(3) || !lengths.empty()) {
      if (lengths.size() == options.sequences) break;
      lengths.push_back(random() % (positions + 1));
    }
    options.lengths = lengths;
    if (one_in(2)) add_mask(positions);
    by_head = gaussian(options.heads, seed);
    for (float& value : by_head) value = std::abs(value) / 8;
    if (one_in(4)) options.alibi = by_head;
    if (one_in(4)) options.sinks = by_head;
    if (one_in(3) && !sample.mask.empty()) options.mask_factors = by_head;
  }

  bool one_in(unsigned count) { return random() % count == 0; }

  AttentionCase make() {
    constexpr std::array kFormats = {"f16", "q8_0", "q5_1", "bf16", "iq4_nl"};
    const std::uint64_t heads = 1 + random() % 3;
    const AttentionOptions options = {.sequences = 1 + random() % 2,
                                      .tokens = one_in(2) ? 1 : 1 + random() % 23,
                                      .heads = heads * (1 + random() % 5),
                                      .scale = one_in(2) ? 0 : 0.1F,
                                      .softcap = one_in(4) ? 2.5F : 0,
                                      .causal = one_in(2),
                                      .window = one_in(4) ? 1 + random() % 600 : 0};
    const std::uint64_t sequences = one_in(3) ? 1 : options.sequences;
    const std::uint64_t positions = 1 + random() % (one_in(2) ? 100 : 1100);
    const auto cache = [&] {
      const Format format = Format::find(kFormats[random() % kFormats.size()]);
      const std::uint64_t step = std::max<std::uint64_t>(format.info().in_multiple, 20);
      return TestCache(format, {sequences, positions, heads, step * (1 + random() % 2)}, one_in(2),
                       random());
    };
    return {cache(), cache(), options};
  }

  void add_mask(std::uint64_t positions) {
    AttentionOptions& options = sample.options;
    options.mask_token_stride = positions + random() % 3;
    const std::uint64_t one_head = options.tokens * options.mask_token_stride;
    options.mask_head_stride = one_in(3) ? one_head : 0;
    options.mask_sequence_stride = one_in(2) ? options.heads * one_head : 0;
    sample.mask = patchy_mask(options.sequences * options.heads * one_head, random);
    for (const float value : sample.mask)
      halves.push_back(quantjit::Float16{qj::float_to_half(value)});
    options.mask = one_in(2) ? quantjit::InputSpan(halves) : quantjit::InputSpan(sample.mask);
  }

  std::mt19937 random;
  AttentionCase sample;
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> lengths;
  std::vector<quantjit::Float16> halves;
  Floats by_head;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(attention)

BOOST_AUTO_TEST_CASE(every_format_serves_as_keys_and_values) {
  for (const std::string& name : Format::names()) {
    BOOST_TEST_INFO_SCOPE(name);
    const Format format = Format::find(name);
    const std::uint64_t step = format.info().in_multiple;
    check_format(format, step == 1 ? 72 : step < 128 ? 3 * step : step);
  }
}

BOOST_AUTO_TEST_CASE(so_does_any_descriptor) {
  for (unsigned seed = 1; seed <= (quick() ? 6 : 40); ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const Format format = Format::parse(random_descriptor(seed));
    check_format(format, (1 + seed % 2) * format.info().in_multiple);
  }
}

BOOST_AUTO_TEST_CASE(heads_may_be_as_narrow_as_one_value) {
  for (const std::uint64_t width : {1, 3, 7}) check_format(Format::find("f8_e4m3"), width);
}

BOOST_AUTO_TEST_CASE(options_combine_and_no_number_of_shares_changes_a_bit) {
  const Context pool({.threads = 3});
  for (unsigned seed = 1; seed <= (quick() ? 15 : 80); ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    RandomAttention drawn(seed);
    const Context& context = contexts()[seed % contexts().size()];
    BOOST_TEST(drawn.sample.error(drawn.sample.attend(context)) < kAttentionRounding);
    drawn.sample.options.activations = kModes[seed % 2];
    const Floats alone = drawn.sample.attend(contexts().back());
    BOOST_TEST(same_bits(drawn.sample.attend(pool), alone));
    BOOST_TEST(same_bits(drawn.sample.attend_in_shares(pool, 2 + seed % 37), alone));
  }
}

BOOST_AUTO_TEST_CASE(any_legal_knobs_match_the_definition,
                     *boost::unit_test::precondition(has_avx2)) {
  std::mt19937 random(1);
  for (unsigned seed = 1; seed <= (quick() ? 8 : 60); ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    quantjit::KnobValues values;
    for (const qj_knob_info& knob : quantjit::knobs()) {
      const std::array choices = {knob.least, knob.most,
                                  knob.candidates[random() % knob.candidate_count]};
      if ((knob.flags & QJ_KNOB_ATTENTION) != 0)
        values.push_back({knob.name, choices[random() % 3]});
    }
    RandomAttention drawn(seed);
    const auto isa = static_cast<Isa>(contexts()[1 + seed % (contexts().size() - 1)].info().isa);
    const quantjit::TuningTarget target = {drawn.sample.keys.view().format, Order::row_major, isa,
                                           Activations::f32};
    const Context tuned(
        {.isa = isa, .threads = 2, .profile = quantjit::Profile().with(target, values)});
    const Floats y = drawn.sample.attend(tuned);
    BOOST_TEST(drawn.sample.error(y) < kAttentionRounding);
    BOOST_TEST(same_bits(drawn.sample.attend_in_shares(tuned, 2 + seed % 37), y));
    BOOST_TEST(!tuned.info().fallback, tuned.info().fallback);

    drawn.sample.options.activations = Activations::automatic;
    const auto in_words = [&](std::int64_t winograd) {
      const quantjit::TuningTarget rounded = {target.format, Order::row_major, isa,
                                              Activations::i8};
      const quantjit::Profile profile =
          quantjit::Profile()
              .with(rounded, values)
              .with(rounded, {{"attention_word_rows", 1}, {"attention_winograd", winograd}});
      return Context({.isa = isa, .threads = 2, .profile = profile});
    };
    const Context plain = in_words(0);
    const Context winograd = in_words(1);
    const Floats words = drawn.sample.attend(plain);
    BOOST_TEST(drawn.sample.error(words) < kWordRounding);
    BOOST_TEST(same_bits(drawn.sample.attend_in_shares(winograd, 2 + seed % 37), words));
    BOOST_TEST((!plain.info().fallback && !winograd.info().fallback));
  }
}

BOOST_AUTO_TEST_CASE(a_profile_reaches_the_kernels, *boost::unit_test::precondition(has_avx2)) {
  const AttentionCase sample = simple_case("q8_0", {1, 70, 1, 32}, {.heads = 4});
  const quantjit::TuningTarget target = {Format::find("q8_0"), Order::panel, Isa::avx2,
                                         Activations::f32};
  std::string log;
  sample.attend(Context({.isa = Isa::avx2,
                         .threads = 1,
                         .log = [&](std::string_view line) { log += line; },
                         .profile = quantjit::Profile().with(
                             target, {{"attention_tile", 64}, {"attention_direct_rows", 2}})}));
  BOOST_TEST((mentions(log, "softmax64") && mentions(log, "mix2x32")), log);
}

BOOST_AUTO_TEST_CASE(the_workspace_bound_covers_every_smaller_batch) {
  for (const char* name : {"f16", "q8_0", "q6_k"}) {
    for (const Activations mode : {Activations::f32, Activations::i8, Activations::automatic}) {
      const auto size = [&](auto query, std::uint64_t tokens, std::uint64_t positions) {
        const quantjit::Cache cache = {
            .format = Format::find(name), .positions = positions, .heads = 2, .width = 256};
        const quantjit::Attention call({}, cache, cache, {},
                                       {.activations = mode, .tokens = tokens, .heads = 8});
        return (call.*query)(contexts().back());
      };
      std::uint64_t largest = 0;
      for (const std::uint64_t tokens : {1, 3, 8, 64, 128, 512}) {
        largest = std::max(largest, size(&quantjit::Attention::workspace_size, tokens, 1 << 15));
        const std::uint64_t bound = size(&quantjit::Attention::workspace_bound, tokens, 512);
        BOOST_TEST((largest <= bound && bound < 1.5 * largest),
                   name << ", " << tokens << " tokens");
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(room_past_the_positions_is_stored_to_but_not_attended) {
  constexpr std::uint64_t kCapacity = 40;
  constexpr std::uint64_t kWidth = 32;
  Floats rows(2 * kCapacity * kWidth, NAN);
  quantjit::Cache cache = {.format = Format::find("f32"),
                           .bytes = std::as_bytes(std::span(rows)),
                           .sequences = 2,
                           .heads = 1,
                           .width = kWidth,
                           .capacity = kCapacity};
  const Floats q(2 * kWidth);
  Floats y(2 * kWidth, NAN);
  const auto attend = [&](const Context& context) {
    quantjit::Attention(q, cache, cache, y, {.sequences = 2, .heads = 1}).run(context);
  };
  for (cache.positions = 0; cache.positions < 3; ++cache.positions) {
    for (const Context& context : contexts()) {
      attend(context);
      // The means of 1, 3, ... and of twice that.
      BOOST_TEST((y.front() == cache.positions && y.back() == 2 * cache.positions));
    }
    for (const int sequence : {0, 1})
      cache.store(cache.positions, Floats(kWidth, (2.0F * cache.positions + 1) * (sequence + 1)),
                  sequence);
  }
  BOOST_TEST(rows[kCapacity * kWidth] == 2);
  BOOST_TEST(mentions(error_of([&] { cache.store(kCapacity, Floats(kWidth)); }), "a cache of 40"));
  cache.positions = kCapacity + 1;
  BOOST_TEST(mentions(error_of([&] { attend(contexts().back()); }), "a capacity of 40"));
}

BOOST_AUTO_TEST_CASE(long_prompts_are_cut_into_blocks) {
  AttentionCase sample =
      simple_case("f16", {1, 500, 2, 32}, {.tokens = 490, .heads = 10, .causal = true});
  for (const auto& [mode, error] :
       {std::pair(Activations::f32, kAttentionRounding), {Activations::automatic, kWordRounding}}) {
    sample.options.activations = mode;
    const Floats y = sample.attend(contexts().back());
    BOOST_TEST(sample.error(y) < error);
    BOOST_TEST(same_bits(sample.attend_in_shares(contexts().back(), 7), y));
  }
}

BOOST_AUTO_TEST_CASE(values_may_be_the_start_of_the_keys) {
  for (const std::uint64_t tokens : {1, 3}) {
    const AttentionCase whole =
        simple_case("q8_0", {1, 70, 1, 576}, {.tokens = tokens, .heads = 16});
    const Floats all = AttentionCase(whole.keys, whole.keys, whole.options).expected();
    quantjit::Cache latent = whole.keys.view();
    latent.width = 512;
    Floats y(tokens * 16 * 512);
    quantjit::Attention(whole.q, whole.keys.view(), latent, y, whole.options)
        .run(contexts().back());
    float worst = 0;
    for (std::size_t i = 0; i < y.size(); ++i)
      worst = std::max(worst, std::abs(y[i] - all[i / 512 * 576 + i % 512]));
    BOOST_TEST(worst < 1e-5 * std::ranges::max(all));
  }
}

BOOST_AUTO_TEST_CASE(what_a_hidden_position_holds_changes_no_bit) {
  constexpr std::uint64_t kPositions = 600;
  constexpr std::uint64_t kTokenFloats = 6 * 64;
  for (const auto& [format, tokens, mode] : {std::tuple("f16", 3U, Activations::i8),
                                             {"q8_0", 3U, Activations::i8},
                                             {"f16", 9U, Activations::i8},
                                             {"q8_0", 9U, Activations::i8},
                                             {"f16", 9U, Activations::automatic},
                                             {"q8_0", 13U, Activations::automatic}}) {
    const AttentionOptions options = {.activations = mode, .tokens = tokens, .heads = 6};
    AttentionCase clean = simple_case(format, {1, kPositions, 2, 64}, options);
    // The first token sees nothing, and only the last sees every seventh position.
    for (std::uint64_t i = 0; i < tokens * kPositions; ++i) {
      const std::uint64_t token = i / kPositions;
      const bool hidden = token == 0 || (token + 1 < tokens && i % kPositions % 7 == 3);
      clean.mask.push_back(hidden ? -INFINITY : 0);
    }
    clean.options.mask = clean.mask;
    AttentionCase spoiled = clean;
    for (std::uint64_t position = 3; position < kPositions; position += 7) {
      spoiled.keys.spoil(0, position);
      spoiled.values.spoil(0, position);
    }
    for (const Context& context : contexts()) {
      const Floats y = spoiled.attend(context);
      const std::size_t sound = y.size() - kTokenFloats;
      BOOST_TEST(same_bits(std::span(y).first(sound),
                           std::span<const float>(clean.attend(context)).first(sound)));
      BOOST_TEST(same_bits(std::span(y).first(kTokenFloats), Floats(kTokenFloats)));
      BOOST_TEST(std::isnan(y.back()));
    }
  }
}

BOOST_AUTO_TEST_CASE(hidden_stretches_are_never_read_and_the_workspace_is_bounded) {
  constexpr std::uint64_t kSeen = 512;
  const Format format = Format::find("f32");
  const Floats stored(kSeen * 32, 0.5F);
  const Guarded<float> guarded(stored, Against::end, false);
  const Floats q(4 * 32, 1);
  std::vector<std::uint64_t> sizes;
  for (const std::uint64_t positions : {1 << 14, 1 << 20}) {
    const quantjit::Cache cache = {
        .format = format,
        .bytes = {std::as_bytes(guarded.values()).data(), positions * 128},
        .positions = positions,
        .heads = 1,
        .width = 32};
    Floats mask(kSeen);
    mask.resize(positions, -INFINITY);
    // On the stack, and so outside the addresses that the cache claims.
    std::array<float, 4 * 32> y{};
    const quantjit::Attention call(q, cache, cache, y, {.heads = 4, .mask = mask});
    sizes.push_back(call.workspace_size(contexts().back()));
    if (sizes.size() > 1) continue;
    call.run(contexts().back());
    BOOST_TEST(y.back() == 0.5F);
  }
  BOOST_TEST(sizes[0] == sizes[1]);
}

BOOST_AUTO_TEST_CASE(a_mean_is_finite_though_its_sum_overflows) {
  constexpr std::uint64_t kRow = 2 * 32;
  for (const auto& [positions, tokens] : {std::pair(100U, 1U), {100U, 40U}, {2000U, 2U}}) {
    // The second head is so small that it would vanish if it were scaled with the first.
    Floats stored(positions * kRow);
    for (std::size_t i = 0; i < stored.size(); ++i) stored[i] = i % kRow < 32 ? 1e37F : 1e-37F;
    const quantjit::Cache cache = {.format = Format::find("f32"),
                                   .bytes = std::as_bytes(std::span(stored)),
                                   .positions = positions,
                                   .heads = 2,
                                   .width = 32};
    const Floats q(tokens * kRow);
    for (const Context& context : contexts()) {
      Floats y(q.size());
      quantjit::Attention(q, cache, cache, y, {.tokens = tokens, .heads = 2}).run(context);
      for (std::size_t i = 0; i < y.size(); ++i)
        BOOST_TEST_REQUIRE(std::abs(y[i] / stored[i] - 1) < 1e-4, positions << ": " << y[i]);
    }
  }
}

// Even weights on equal values give the largest sums that words can have, and so does a query that
// is parallel to the keys.
BOOST_AUTO_TEST_CASE(no_sum_of_words_overflows) {
  constexpr std::uint64_t kPositions = 700;
  constexpr std::uint64_t kRows = 40;
  for (const std::uint64_t width : {4, 64, 512}) {
    // The second half of the keys is negated, and gets next to no weight.
    Floats keys(kPositions * width, 3);
    std::fill(keys.begin() + keys.size() / 2, keys.end(), -3);
    const Floats q(kRows * width, 2);
    for (const float value : {1e-18F, -1e37F}) {
      Floats values(keys.size(), value);
      std::fill(values.begin() + values.size() / 2, values.end(), -value);
      const auto cache = [&](const Floats& rows) {
        return quantjit::Cache{.format = Format::find("f32"),
                               .bytes = std::as_bytes(std::span(rows)),
                               .positions = kPositions,
                               .heads = 1,
                               .width = width};
      };
      for (const Context& context : emitting_contexts()) {
        Floats y(q.size());
        quantjit::Attention(q, cache(keys), cache(values), y,
                            {.activations = Activations::w8a8, .heads = kRows})
            .run(context);
        for (const float mean : y)
          BOOST_TEST_REQUIRE(std::abs(mean / value - 1) < kWordRounding, width << ": " << mean);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(words_do_not_round_away_what_is_not_finite) {
  constexpr std::uint64_t kPositions = 20;
  constexpr std::uint64_t kWidth = 40;
  constexpr std::uint64_t kRows = 20;
  const Floats q(kRows * kWidth, 1);
  for (const float spoiler : {NAN, -NAN, INFINITY, -INFINITY}) {
    // It wanders through the lanes of the keys, and then of the values.
    for (std::uint64_t place = 0; place < 2 * kPositions * kWidth; place += 67) {
      Floats stored(2 * kPositions * kWidth, 0.5F);
      stored[place] = spoiler;
      quantjit::Cache keys = {.format = Format::find("f32"),
                              .bytes = std::as_bytes(std::span(stored)),
                              .positions = kPositions,
                              .heads = 1,
                              .width = kWidth};
      quantjit::Cache values = keys;
      values.bytes = keys.bytes.subspan(keys.bytes.size() / 2);
      for (const Context& context : emitting_contexts()) {
        Floats y(q.size());
        quantjit::Attention(q, keys, values, y, {.activations = Activations::w8a8, .heads = kRows})
            .run(context);
        BOOST_TEST(std::ranges::all_of(y, [](float mean) { return std::isnan(mean); }),
                   spoiler << " at " << place);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(auto_takes_words_for_many_rows_and_says_so,
                     *boost::unit_test::precondition(has_avx2)) {
  const auto serving = [&](Activations mode, std::uint64_t tokens, const char* format = "q8_0") {
    const quantjit::Cache cache = {
        .format = Format::find(format), .positions = 99, .heads = 1, .width = 64};
    const quantjit::Attention call({}, cache, cache, {},
                                   {.activations = mode, .tokens = tokens, .heads = 4});
    return call.kernel(contexts().back()).activations;
  };
  BOOST_TEST(serving(Activations::automatic, 1) == QJ_ACTIVATIONS_I8);
  BOOST_TEST(serving(Activations::automatic, 8) == QJ_ACTIVATIONS_AUTO);
  BOOST_TEST(serving(Activations::i8, 8) == QJ_ACTIVATIONS_I8);
  BOOST_TEST(serving(Activations::automatic, 8, "f16") == QJ_ACTIVATIONS_AUTO);
  BOOST_TEST(serving(Activations::automatic, 8, "f32") == QJ_ACTIVATIONS_F32);
}

// docs/numerics.md derives this bound.
BOOST_AUTO_TEST_CASE(i8_stays_within_its_bound) {
  for (const std::uint64_t tokens : {1, 9}) {
    const AttentionOptions options = {.activations = Activations::i8, .tokens = tokens, .heads = 4};
    const AttentionCase sample = simple_case("q4_0", {1, 200, 1, 64}, options);
    const auto [least, most] = std::ranges::minmax(sample.q);
    double longest_key = 0;
    for (std::uint64_t position = 0; position < 200; ++position) {
      double length = 0;
      for (const float value : sample.keys.values(0, position, 0)) length += std::abs(value);
      longest_key = std::max(longest_key, length);
    }
    const double score_error = std::max(-least, most) / 254 * longest_key / std::sqrt(64);
    const Floats rounded = sample.attend(contexts().front());
    for (const Context& context : contexts()) {
      const double error = sample.error(sample.attend(context));
      BOOST_TEST(error <= std::expm1(2 * score_error));
      BOOST_TEST(std::abs(error - sample.error(rounded)) < kAttentionRounding);
      BOOST_TEST(error > kAttentionRounding);
    }
  }
}

BOOST_AUTO_TEST_CASE(storing_loses_little_more_than_quantizing_and_touches_only_its_rows) {
  const Floats values = gaussian(3 * 8 * 256, 5);
  const auto error_in = [&](const Floats& decoded) {
    return std::sqrt(std::transform_reduce(decoded.begin(), decoded.end(), values.begin(), 0.0,
                                           std::plus(),
                                           [](double a, double b) { return (a - b) * (a - b); }));
  };
  for (const std::string& name : Format::names()) {
    BOOST_TEST_INFO_SCOPE(name);
    const Format format = Format::find(name);
    Floats best;
    if (error_of([&] {
          best = AnyWeights::quantize(format, Order::row_major, {24, 256}, values).dequantize();
        }) != "no error")
      continue;
    // Each of 8 heads has 5 positions, of which the middle three are stored.
    const std::uint64_t row = format.packed_size(Order::row_major, {1, 256});
    Bytes bytes(8 * 5 * row, std::byte{0x11});
    const quantjit::Cache cache = {format, bytes, 1, 5, 8, 256, 0, row, 5 * row};
    cache.store(1, values);
    Floats decoded;
    for (std::uint64_t i = 0; i < 5 * 8; ++i) {
      const std::span stored = std::span(bytes).subspan((i % 8 * 5 + i / 8) * row, row);
      if (i / 8 % 4 == 0) {
        BOOST_TEST(std::ranges::count(stored, std::byte{0x11}) == row);
      } else {
        std::ranges::copy(AnyWeights(format, Order::row_major, {1, 256}, stored).dequantize(),
                          std::back_inserter(decoded));
      }
    }
    BOOST_TEST_MESSAGE(name << ": " << error_in(decoded) / error_in(best));
    BOOST_TEST(error_in(decoded) <= 1.2 * error_in(best));
    BOOST_TEST(mentions(error_of([&] { cache.store(3, values); }), "make it larger"));
  }
}

BOOST_AUTO_TEST_CASE(empty_calls_are_no_errors) {
  const quantjit::Cache empty = {.format = Format::find("q8_0"), .heads = 1, .width = 32};
  for (const Context& context : contexts()) {
    Floats y(64, NAN);
    quantjit::Attention(Floats(64), empty, empty, y, {.heads = 2, .causal = true}).run(context);
    BOOST_TEST(same_bits(y, Floats(64)));
    quantjit::Attention({}, empty, empty, {}, {.tokens = 0, .heads = 2}).run(context);
  }
}

BOOST_AUTO_TEST_CASE(mistakes_are_named_before_anything_is_written) {
  const AttentionCase sound = simple_case("q8_0", {1, 5, 2, 32}, {.heads = 4});
  const std::array<std::int32_t, 1> six = {6};
  const auto error_with =
      [&](const std::function<void(quantjit::Cache&, AttentionOptions&)>& change) {
        quantjit::Cache keys = sound.keys.view();
        AttentionOptions options = sound.options;
        change(keys, options);
        Floats y(4 * 32, 7);
        const std::string message = error_of([&] {
          quantjit::Attention(sound.q, keys, sound.values.view(), y, options)
              .run(contexts().back());
        });
        BOOST_TEST(y == Floats(y.size(), 7));
        return message;
      };
  const Floats four(4);
  BOOST_TEST(mentions(error_with([](auto& k, auto&) { k.width = 48; }), "multiple of 32"));
  BOOST_TEST(mentions(error_with([](auto& k, auto&) { k.positions = 4; }), "they must agree"));
  BOOST_TEST(mentions(error_with([](auto& k, auto&) { k.sequences = 2; }), "one for all"));
  BOOST_TEST(
      mentions(error_with([](auto& k, auto&) { k.head_stride = 32; }), "strides count bytes"));
  BOOST_TEST(
      mentions(error_with([](auto& k, auto&) { k.bytes = k.bytes.subspan(1); }), "need 340"));
  BOOST_TEST(
      mentions(error_with([](auto& k, auto&) { k.position_stride = 1ULL << 62; }), "overflows"));
  BOOST_TEST(mentions(error_with([](auto&, auto& o) { o.heads = 3; }), "positive multiple"));
  BOOST_TEST(mentions(error_with([](auto&, auto& o) { o.tokens = 2; }), "`y` has 128"));
  BOOST_TEST(mentions(error_with([](auto&, auto& o) { o.scale = NAN; }), "`scale` is nan"));
  for (const float cap : {-1.0F, INFINITY, NAN, 1e-44F}) {
    const std::string message = error_with([&](auto&, auto& o) { o.softcap = cap; });
    BOOST_TEST((mentions(message, "`softcap` is") && !mentions(message, "scale")), message);
  }
  BOOST_TEST(mentions(error_with([&](auto&, auto& o) { o.lengths = six; }), "from 0 to 5"));
  BOOST_TEST(mentions(error_with([&](auto&, auto& o) { o.rows = six; }), "lists position 6"));
  BOOST_TEST(mentions(error_with([&](auto&, auto& o) { o.mask = four; }), "`mask` has 4"));
  BOOST_TEST(mentions(error_with([&](auto&, auto& o) { o.mask_factors = four; }), "use `alibi`"));
  Floats both = sound.q;
  const quantjit::Attention in_place(both, sound.keys.view(), sound.values.view(), both,
                                     sound.options);
  BOOST_TEST(mentions(error_of([&] { in_place.run(contexts().back()); }), "q and y overlap"));
}

BOOST_AUTO_TEST_SUITE_END()
