// What the files of this folder share. targets.cpp includes them once for each target.
namespace qj::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<std::int32_t> kInts;
constexpr hn::ScalableTag<std::uint32_t> kWords;
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;
constexpr int kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Floats all(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, kFloats, to); }

struct WholeVector {
  std::int64_t start;

  Floats from(const float* row) const { return load(row + start); }
  void put(Floats values, float* row) const { store(values, row + start); }
};

// Its other lanes read as zero.
struct LastVector {
  std::int64_t start;
  hn::Mask<decltype(kFloats)> present;

  Floats from(const float* row) const { return hn::MaskedLoad(present, kFloats, row + start); }
  void put(Floats values, float* row) const {
    hn::BlendedStore(values, present, kFloats, row + start);
  }
};

// Calls visit(vector) for each of those two that a row of `count` has.
template <class Visit>
HWY_INLINE void for_vectors(std::int64_t count, Visit visit) {
  std::int64_t start = 0;
  for (; start + kLanes <= count; start += kLanes) visit(WholeVector{start});
  if (start < count) visit(LastVector{start, hn::FirstN(kFloats, count - start)});
}

// Joins neighbouring lanes: those of `first` in the lower half, and those of `second` in the upper.
template <class Vector, class Join>
HWY_INLINE Vector join_pairs(Vector first, Vector second, Join join) {
  const hn::DFromV<Vector> tag;
  return join(hn::ConcatEven(tag, second, first), hn::ConcatOdd(tag, second, first));
}

// Joins each `span` neighbours into one, at the start of `values`. That costs far less than a
// reduction of each vector. The span is a power of two, and the array has room for pairs of vectors.
template <class T, class Join>
HWY_INLINE void fold(T* values, int count, int span, Join join) {
  const hn::ScalableTag<T> tag;
  for (; span > 1; span /= 2, count /= 2) {
    for (int i = 0; i < count; i += 2 * kLanes) {
      hn::StoreU(join_pairs(hn::LoadU(tag, values + i), hn::LoadU(tag, values + i + kLanes), join),
                 tag, values + i / 2);
    }
  }
}

}  // namespace qj::HWY_NAMESPACE
