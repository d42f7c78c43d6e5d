// Both products of words multiply some bundles by a few broadcast *outputs*: positions of K, or
// columns of V.
#include <algorithm>
#include <cstddef>
#include <vector>

#include "jit/attention/steps.hpp"
#include "jit/attention/word_plan.hpp"

namespace qj {
namespace {

constexpr int kPairsInTrip = kWordStep / 2;

// Where one side's pairs lie: `next` bytes along the sum, and `apart` between bundles or outputs.
struct Side {
  Address first;
  int next;
  int apart;

  Address at(int index, int pair) const {
    return first.plus({.offset = apart}, index).plus({.offset = next}, pair);
  }
};

// The sums of all bundles and outputs, which stay in registers.
class WordSums {
 public:
  WordSums(Builder& builder, const AttentionVariant& variant)
      : builder_(builder),
        winograd_(variant.winograd),
        bundles_(variant.rows / builder.target().lanes()),
        outputs_(std::min(kWordStep, most_sums() / bundles_)) {
    builder.reserve_totals(bundles_ * outputs_);
  }

  int outputs() const { return outputs_; }

  template <class Visit>
  void for_each(Visit visit) const {
    for (int output = 0; output < outputs_; ++output) {
      for (int bundle = 0; bundle < bundles_; ++bundle)
        visit(output * bundles_ + bundle, bundle, output);
    }
  }

  // seed(bundle, output) is used only in Winograd's form.
  template <class Seed>
  void start(Seed seed) const {
    for_each([&](int total, int bundle, int output) {
      builder_.on_total(Op::set_total, total, winograd_ ? seed(bundle, output) : builder_.splat(0));
    });
  }

  void add_trip(const Side& bundles, const Side& outputs) const {
    for (int pair = 0; pair < kPairsInTrip; pair += winograd_ ? 2 : 1) {
      for_each([&](int total, int bundle, int output) {
        const auto a = [&](int i) { return builder_.load(Op::load, bundles.at(bundle, pair + i)); };
        const auto b = [&](int i) {
          return builder_.load(Op::broadcast, outputs.at(output, pair + i));
        };
        const Value left = winograd_ ? builder_(Op::add16, a(0), b(1)) : a(0);
        add(total, left, winograd_ ? builder_(Op::add16, a(1), b(0)) : b(0));
      });
    }
    // Over a whole product, that comes to word_prefetches for each position, or fewer.
    prefetch_listed_lines(builder_, outputs_ * 2 * kPairsInTrip / 32);
  }

 private:
  // Eight keep two multipliers busy, if additions come between the products.
  int most_sums() const { return builder_.target().has(kAvx512) && !winograd_ ? 16 : 8; }

  void add(int total, Value a, Value b) const {
    if (builder_.target().has_vnni()) {
      builder_.on_total(Op::dot16_to_total, total, a, b);
    } else {
      builder_.on_total(Op::add_to_total32, total, builder_(Op::dot16_pairs, a, b));
    }
  }

  Builder& builder_;
  bool winograd_;
  int bundles_;
  int outputs_;
};

Value load_of_bundle(Builder& builder, int bundle, int member) {
  return builder.load(Op::load, {Pointer::states, bundle * int{sizeof(BundleState)} + member});
}

}  // namespace

void emit_word_score(Builder& builder, const AttentionVariant& variant) {
  const WordLayout layout = {builder.target().lanes(), variant.tile};
  const int vector_bytes = builder.target().vector_bytes();
  const int pairs = layout.key_pairs(variant.width);
  const WordSums sums(builder, variant);
  builder.loop(kEachGroup);
  for (int first = 0; first < kWordStep; first += sums.outputs()) {
    sums.start([&](int bundle, int position) {
      const Value of_query = load_of_bundle(builder, bundle, offsetof(BundleState, query_excesses));
      const Value of_key =
          builder.load(Op::broadcast, {Pointer::scales, 4 * (layout.key_excesses_at() + position)});
      return builder(Op::subtract32, builder(Op::subtract32, builder.splat(0), of_query), of_key);
    });
    builder.loop(pairs / kPairsInTrip);
    sums.add_trip({{Pointer::queries}, vector_bytes, pairs * vector_bytes},
                  {{Pointer::expanded}, 4, 4 * pairs});
    builder.advance(Pointer::queries, kPairsInTrip * vector_bytes);
    builder.advance(Pointer::expanded, 4 * kPairsInTrip);
    builder.end_loop();
    sums.for_each([&](int total, int bundle, int position) {
      builder.store({Pointer::scores, 4 * bundle * layout.bundle_dots() + position * vector_bytes},
                    builder.on_total(Op::total, total));
    });
    builder.load(Op::rewind, {Pointer::queries});
    builder.advance(Pointer::expanded, 4 * pairs * (sums.outputs() - 1));
    builder.advance(Pointer::scores, sums.outputs() * vector_bytes);
    if (variant.winograd) builder.advance(Pointer::scales, 4 * sums.outputs());
  }
  builder.end_loop();
}

// The strip_step of Pointer::expanded leads back over all the steps.
void emit_word_mix(Builder& builder, const AttentionVariant& variant) {
  const WordLayout layout = {builder.target().lanes(), variant.tile};
  const int vector_bytes = builder.target().vector_bytes();
  const int columns = layout.columns(variant.width);
  const int row_bytes = 4 * WordLayout::value_row(variant.width);
  const WordSums sums(builder, variant);
  const auto excess_so_far = [&](int column) {
    return builder.load(Op::broadcast, {Pointer::expanded, 4 * column});
  };
  builder.loop(columns / sums.outputs());
  sums.start([&](int bundle, int column) {
    return builder(Op::subtract32, excess_so_far(column),
                   load_of_bundle(builder, bundle, offsetof(BundleState, weight_excesses)));
  });
  builder.loop(kEachGroup);
  sums.add_trip({{Pointer::probabilities}, vector_bytes, 4 * layout.bundle_weights()},
                {{Pointer::expanded, row_bytes}, row_bytes, 4});
  builder.advance(Pointer::probabilities, kPairsInTrip * vector_bytes);
  builder.advance(Pointer::expanded, 4 * WordLayout::value_step(variant.width));
  builder.end_loop();
  sums.for_each([&](int total, int bundle, int column) {
    Value sum = builder.on_total(Op::total, total);
    if (variant.winograd) sum = builder(Op::subtract32, sum, excess_so_far(column));
    const Address place = {Pointer::sums, (bundle * columns + column) * vector_bytes};
    const Value kept =
        builder(Op::multiply_float, load_of_bundle(builder, bundle, offsetof(BundleState, kept)),
                builder.load(Op::load_carried, place));
    builder.store(place, builder(Op::multiply_add, kept, builder(Op::int_to_float, sum),
                                 load_of_bundle(builder, bundle, offsetof(BundleState, gain))));
  });
  builder.load(Op::rewind, {Pointer::probabilities});
  builder.load(Op::step, {Pointer::expanded});
  builder.advance(Pointer::expanded, 4 * sums.outputs());
  builder.advance(Pointer::sums, sums.outputs() * vector_bytes);
  builder.end_loop();
}

}  // namespace qj
