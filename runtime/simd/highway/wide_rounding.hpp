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

// One span of a row of x. Codes past a short one are zero.
void pack_span(const DotPlan& plan, std::span<const float> x, std::uint8_t* stretch,
               std::uint8_t* tail) {
  const int count = static_cast<int>(x.size());
  alignas(64) float rotated[kLargestUnit];
  alignas(64) std::int8_t codes[3][kLargestUnit];  // whole, and in planes
  const Ints largest = rotate_span(x.data(), count, plan.rotation, rotated);
  const ActivationScale scale(std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, largest))));
  const Floats inverses = all(scale.inverse);
  Ints sums = hn::Zero(kInts);
  for (int i = 0; i < count; i += kLanes) {
    const Ints lanes = low_codes(rotated + i, inverses, 0);
    store_low_bytes(lanes, codes[0] + i);
    sums += lanes;
  }
  std::fill(codes[0] + count, codes[0] + plan.stretch, 0);
  if (plan.words) split_codes(codes[0], plan.stretch, true, codes[1], codes[2]);
  for (int plane = 0; plane < plan.planes; ++plane)
    std::memcpy(stretch + plane * plan.stretch, codes[plan.planes - 1 + plane], plan.stretch);
  // The bits of kRounder drop out of the top of each lane.
  const std::int32_t sum = hn::GetLane(
      hn::SumOfLanes(kInts, hn::ShiftRight<10>(hn::ShiftLeft<10>(sums))));
  const std::int32_t seed = std::isnan(scale.scale) ? 0 : -plan.bias * sum;
  std::memcpy(tail, &scale.scale, 4);
  std::memcpy(tail + 4, &seed, 4);
}

void round_strip(const DotPlan& plan, const float* floats, std::int64_t weights,
                 std::uint8_t* strip) {
  const bool words = plan.words;
  const int bias = plan.bias;
  for (int row = 0; row < kPanelRows; row += kLanes) {
    auto* scales = reinterpret_cast<float*>(strip) + row;
    const Floats inverses = store_scales(load(scales), scales);
    auto* to = reinterpret_cast<std::int32_t*>(strip + kWideScaleBytes) + row;
    for (std::int64_t first = 0; first < weights; first += kQuad, to += kPanelRows) {
      const auto codes = [&](int i) {
        return low_codes(floats + (first + i) * kPanelRows + row, inverses, bias);
      };
      const Ints even = hn::OrAnd(hn::ShiftLeft<16>(codes(2)), codes(0), hn::Set(kInts, 0xFFFF));
      const Ints odd = hn::OrAnd(hn::ShiftLeft<16>(codes(3)), codes(1), hn::Set(kInts, 0xFFFF));
      hn::StoreU(words ? even : even | hn::ShiftLeft<8>(odd), kInts, to);
      if (words) hn::StoreU(odd, kInts, to += kPanelRows);
    }
  }
}

}  // namespace qj::HWY_NAMESPACE
