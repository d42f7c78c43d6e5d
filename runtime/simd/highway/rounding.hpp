// Rounds x to bytes, many groups at a time, so that their scales and sums fill vectors.
namespace qj::HWY_NAMESPACE {

constexpr int kPortion = 512;          // a multiple of every long group
constexpr int kAheadFloats = 1024;     // a large x comes from memory
constexpr float kRounder = 0x1.8p23F;  // leaves the nearest integer in the low bits of a sum
constexpr hn::ScalableTag<std::int8_t> kBytes;
constexpr hn::ScalableTag<std::int16_t> kShorts;

// Compared as integers, magnitudes keep their order and a NaN is the largest.
HWY_INLINE Ints largest_magnitudes(const float* x, int count) {
  Ints largest = hn::Zero(kInts);
  for_vectors(
      count, [&](auto at) { largest = hn::Max(largest, hn::BitCast(kInts, hn::Abs(at.from(x)))); });
  return largest;
}

// The ActivationScale of each lane. Returns the inverses.
HWY_INLINE Floats store_scales(Floats magnitudes, float steps, float* scales) {
  const Floats largest = hn::Max(magnitudes, all(ActivationScale::floor(steps)));
  const auto is_finite = hn::IsFinite(magnitudes);
  store(hn::IfThenElse(is_finite, largest / all(steps), all(NAN)), scales);
  return hn::IfThenElseZero(is_finite, all(steps) / largest);
}

// The ActivationScale of each group. Both arrays have room for whole vectors.
HWY_INLINE void find_scales(const float* x, int groups, int group, float* scales, float* inverses) {
  alignas(64) std::int32_t bits[kPortion / 2];
  int count = 0;
  for (int i = 0; i < groups; ++i, count += kLanes)
    hn::Store(largest_magnitudes(x + i * group, group), kInts, bits + count);
  if (groups % 2 != 0) hn::Store(hn::Zero(kInts), kInts, bits + count);
  fold(bits, count, kLanes, [](Ints a, Ints b) { return hn::Max(a, b); });
  for (int i = 0; i < groups; i += kLanes)
    store(store_scales(hn::BitCast(kFloats, hn::Load(kInts, bits + i)),
                       largest_code(Activations::i8), scales + i),
          inverses + i);
}

HWY_INLINE void store_low_bytes(Ints lanes, std::int8_t* to) {
  constexpr hn::Rebind<std::uint8_t, decltype(kFloats)> kLowBytes;
  hn::StoreU(hn::TruncateTo(kLowBytes, hn::BitCast(kWords, lanes)), kLowBytes,
             reinterpret_cast<std::uint8_t*>(to));
}

// May write up to a vector past the group's codes. `residues` may be null.
HWY_INLINE void round_group(const float* x, int group, float inverse, std::int8_t* codes,
                            float* residues) {
  const Floats rounder = all(kRounder);
  for_vectors(group, [&](auto at) {
    hwy::Prefetch(x + at.start + kAheadFloats);
    const Floats steps = at.from(x) * all(inverse);
    const Floats shifted = steps + rounder;
    store_low_bytes(hn::BitCast(kInts, shifted), codes + at.start);
    if (residues != nullptr) at.put(steps - (shifted - rounder), residues);
  });
}

HWY_INLINE auto even_codes(const std::int8_t* codes) {
  return hn::ShiftRight<8>(hn::ShiftLeft<8>(hn::BitCast(kShorts, hn::LoadU(kBytes, codes))));
}
HWY_INLINE auto odd_codes(const std::int8_t* codes) {
  return hn::ShiftRight<8>(hn::BitCast(kShorts, hn::LoadU(kBytes, codes)));
}

// The two planes of DotPlan.
HWY_INLINE void split_codes(const std::int8_t* codes, int count, bool as_words, std::int8_t* first,
                            std::int8_t* second) {
  for (int i = 0; i < count; i += 4 * kLanes) {
    // codes = 16 * high + low, with both in [-8, 8].
    const auto whole = hn::LoadU(kBytes, codes + i);
    const auto low = hn::ShiftRight<4>(hn::ShiftLeft<4>(whole));
    const auto high = hn::ShiftRight<4>(whole) - hn::BroadcastSignBit(low);
    hn::StoreU(as_words ? hn::BitCast(kBytes, even_codes(codes + i)) : low, kBytes, first + i);
    hn::StoreU(as_words ? hn::BitCast(kBytes, odd_codes(codes + i)) : high, kBytes, second + i);
  }
}

// For each `span` of codes, two sums of 16 bits: of the first and of the second pairs of its quads,
// as a kernel's lanes see them.
HWY_INLINE void sum_pairs(const std::int8_t* codes, int count, int span, std::int32_t* sums) {
  for (int i = 0; i < count; i += 4 * kLanes)
    hn::StoreU(hn::BitCast(kInts, even_codes(codes + i) + odd_codes(codes + i)), kInts,
               sums + i / kQuad);
  const int quads = span / kQuad;
  if (std::has_single_bit<unsigned>(quads)) {
    return fold(sums, count / kQuad, quads, [](Ints a, Ints b) {
      return hn::BitCast(kInts, hn::BitCast(kShorts, a) + hn::BitCast(kShorts, b));
    });
  }
  for (int i = 0; i < count / span; ++i) {
    std::array<std::int16_t, 2> halves{};
    for (int j = 0; j < span; ++j) halves[j / 2 % 2] += codes[i * span + j];
    sums[i] = std::bit_cast<std::int32_t>(halves);
  }
}

HWY_INLINE Ints totals_of(Ints pairs) {
  return hn::ShiftRight<16>(hn::ShiftLeft<16>(pairs)) + hn::ShiftRight<16>(pairs);
}

}  // namespace qj::HWY_NAMESPACE
