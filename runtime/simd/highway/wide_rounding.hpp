// WideRounding, with its very roundings.
namespace qj::HWY_NAMESPACE {

// The stages of add_and_subtract that pair the lanes of one vector.
template <int kDistance = 1>
HWY_INLINE Floats rotate_lanes(Floats values, int rotation) {
  if constexpr (kDistance < kLanes) {
    if (kDistance >= rotation) return values;
    const Ints lanes = hn::Iota(kInts, 0);
    const Ints distance = hn::Set(kInts, kDistance);
    const Floats others =
        hn::TableLookupLanes(values, hn::IndicesFromVec(kFloats, lanes ^ distance));
    const Floats signs =
        hn::IfThenElse(hn::RebindMask(kFloats, hn::TestBit(lanes, distance)), all(-1), all(1));
    return rotate_lanes<2 * kDistance>(hn::MulAdd(values, signs, others), rotation);
  }
  return values;
}

// Returns the largest magnitudes. `rotated` has room for whole vectors.
template <int kVectors = 1>
HWY_INLINE Ints rotate_span(const float* x, int count, int rotation, float* rotated) {
  if constexpr (kVectors * kLanes < WideRounding::kLongestRotation) {
    if (kVectors * kLanes < rotation) return rotate_span<2 * kVectors>(x, count, rotation, rotated);
  }
  const Floats factor = all(1.0F / static_cast<float>(rotation));
  Ints largest = hn::Zero(kInts);
  for (int start = 0; start < count; start += kVectors * kLanes) {
    Floats values[kVectors];
    for (int i = 0; i < kVectors; ++i) {
      const float* from = x + start + i * kLanes;
      hwy::Prefetch(from + kAheadFloats);
      values[i] = kVectors == 1 ? hn::MaskedLoad(hn::FirstN(kFloats, count - start), kFloats, from)
                                : load(from);
      values[i] = rotate_lanes(values[i] * factor, kVectors == 1 ? rotation : kLanes);
    }
    for (int distance = 1; distance < kVectors; distance *= 2) {
      for (int i = 0; i < kVectors; ++i) {
        if ((i & distance) != 0) continue;
        const Floats low = values[i];
        values[i] = low + values[i + distance];
        values[i + distance] = low - values[i + distance];
      }
    }
    for (int i = 0; i < kVectors; ++i) {
      store(values[i], rotated + start + i * kLanes);
      largest = hn::Max(largest, hn::BitCast(kInts, hn::Abs(values[i])));
    }
  }
  return largest;
}

// The nearest integers, plus `bias`, in the low 16 bits of each lane.
HWY_INLINE Ints low_codes(const float* values, Floats inverses, int bias) {
  return hn::BitCast(kInts, load(values) * inverses + all(kRounder + static_cast<float>(bias)));
}

// sums + a . b, in pairs of 16 bits.
template <class Shorts>
HWY_INLINE Ints add_pair_products(Ints sums, Shorts a, Shorts b) {
  Ints others = hn::Zero(kInts);
  const Ints most = hn::ReorderWidenMulAccumulate(kInts, hn::BitCast(kShorts, a),
                                                  hn::BitCast(kShorts, b), sums, others);
  return most + others;
}

// These two return what a kernel's sums will hold of x beside the products; see DotPlan.
HWY_INLINE Ints round_to_bytes(const DotPlan& plan, const float* rotated, Floats inverses,
                               std::int8_t* codes) {
  const auto bias = hn::Set(kShorts, static_cast<std::int16_t>(plan.bias));
  const auto in_second_quads = hn::TestBit(hn::Iota(kShorts, 0), hn::Set(kShorts, 2));
  const int count = round_up(plan.stretch, 4 * kLanes);
  const bool winograd = plan.winograd;
  for (int i = 0; i < count; i += kLanes)
    store_low_bytes(low_codes(rotated + i, inverses, 0), codes + i);
  Ints excess = hn::Zero(kInts);
  for (int i = 0; i < count; i += 4 * kLanes) {
    for (const auto own : {even_codes(codes + i), odd_codes(codes + i)}) {
      const auto first = hn::BitCast(kShorts, hn::Shuffle2301(hn::BitCast(kInts, own)));
      excess = add_pair_products(
          excess, own, winograd ? hn::IfThenElseZero(in_second_quads, first + bias) : bias);
    }
  }
  return excess;
}

HWY_INLINE Ints pair_of_words(Ints low, Ints high) {
  return hn::OrAnd(hn::ShiftLeft<16>(high), low, hn::Set(kInts, 0xFFFF));
}

HWY_INLINE Ints round_to_words(const DotPlan& plan, const float* rotated, Floats inverses,
                               std::int8_t* even_plane, std::int8_t* odd_plane) {
  Ints excess = hn::Zero(kInts);
  for (int i = 0, count = plan.stretch; i < count; i += 4 * kLanes) {
    const auto pairs_at = [&](int start) {
      return join_pairs(low_codes(rotated + start, inverses, 0),
                        low_codes(rotated + start + kLanes, inverses, 0), pair_of_words);
    };
    const auto first = hn::BitCast(kShorts, pairs_at(i));
    const auto second = hn::BitCast(kShorts, pairs_at(i + 2 * kLanes));
    const auto even = hn::ConcatEven(kShorts, second, first);
    const auto odd = hn::ConcatOdd(kShorts, second, first);
    hn::StoreU(hn::BitCast(kBytes, even), kBytes, even_plane + i);
    hn::StoreU(hn::BitCast(kBytes, odd), kBytes, odd_plane + i);
    excess = add_pair_products(excess, even, odd);
  }
  return plan.winograd ? excess : hn::Zero(kInts);
}

// One span of a row of x. Codes past a short one are zero.
void pack_span(const DotPlan& plan, std::span<const float> x, std::uint8_t* stretch,
               std::uint8_t* tail) {
  const int count = static_cast<int>(x.size());
  alignas(64) float rotated[kLargestUnit];
  alignas(64) std::int8_t planes[2][kLargestUnit];
  const Ints largest = rotate_span(x.data(), count, plan.rotation, rotated);
  std::fill(rotated + count, rotated + round_up(plan.stretch, 4 * kLanes), 0.0F);
  const ActivationScale scale(std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, largest))),
                              largest_code(plan.mode));
  const Floats inverses = all(scale.inverse);
  const Ints excess = plan.words ? round_to_words(plan, rotated, inverses, planes[0], planes[1])
                                 : round_to_bytes(plan, rotated, inverses, planes[0]);
  for (int plane = 0; plane < plan.planes; ++plane)
    std::memcpy(stretch + plane * plan.stretch, planes[plane], plan.stretch);
  const std::int32_t seed = hn::GetLane(hn::Neg(hn::SumOfLanes(kInts, excess)));
  std::memcpy(tail, &scale.scale, 4);
  std::memcpy(tail + 4, &seed, 4);
}

// The codes of a quad in each lane, as two pairs of words.
struct QuadWords {
  HWY_INLINE QuadWords(const float* floats, Floats inverses, int bias) {
    const auto codes = [&](int i) { return low_codes(floats + i * kPanelRows, inverses, bias); };
    even = pair_of_words(codes(0), codes(2));
    odd = pair_of_words(codes(1), codes(3));
  }
  HWY_INLINE Ints bytes() const {
    return hn::OrAnd(hn::BitCast(kInts, hn::ShiftLeft<8>(hn::BitCast(kShorts, odd))), even,
                     hn::Set(kInts, 0x00FF00FF));
  }

  Ints even;
  Ints odd;
};

void round_strip(const DotPlan& plan, const float* floats, std::int64_t weights,
                 std::uint8_t* strip) {
  const bool words = plan.words;
  const bool winograd = plan.winograd;
  const int bias = plan.bias;
  constexpr int kQuadFloats = kQuad * kPanelRows;
  for (int row = 0; row < kPanelRows; row += kLanes) {
    auto* scales = reinterpret_cast<float*>(strip) + row;
    const Floats inverses = store_scales(load(scales), largest_code(plan.mode), scales);
    auto* to = reinterpret_cast<std::int32_t*>(strip + kWideCodesOffset) + row;
    const auto put_next = [&](Ints codes) {
      hn::StoreU(codes, kInts, std::exchange(to, to + kPanelRows));
    };
    Ints excess = hn::Zero(kInts);
    for (std::int64_t at = row; at < weights * kPanelRows; at += kQuadFloats) {
      const QuadWords first(floats + at, inverses, winograd ? 0 : bias);
      put_next(words ? first.even : first.bytes());
      if (words) {
        put_next(first.odd);
        excess = add_pair_products(excess, first.even, first.odd);
      }
      if (words || !winograd) continue;
      at += kQuadFloats;
      const QuadWords second(floats + at, inverses, bias);
      put_next(second.bytes());
      excess = add_pair_products(add_pair_products(excess, first.even, second.even), first.odd,
                                 second.odd);
    }
    hn::StoreU(hn::Neg(excess), kInts,
               reinterpret_cast<std::int32_t*>(strip + kWideSeedsOffset) + row);
  }
}

}  // namespace qj::HWY_NAMESPACE
