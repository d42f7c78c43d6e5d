// What the recurrent layers share. A block of the state stays in L1 through all tokens.
namespace qj::HWY_NAMESPACE {

constexpr int kRowsAtOnce = 4;
constexpr int kWidestState = 512;

bool has_whole_vectors(const Recurrence& call) {
  return call.width % kLanes == 0 && call.width <= kWidestState && call.rows % kRowsAtOnce == 0;
}

// The dot product of each row of a block, which is summed across the lanes only when all are in.
class RowSums {
 public:
  void put(int first_row, const Floats (&sums)[kRowsAtOnce]) {
    store(join_pairs(join_pairs(sums[0], sums[1], add), join_pairs(sums[2], sums[3], add), add),
          parts_ + first_row * kParts);
  }
  const float* finish(int rows) {
    fold(parts_, rows * kParts, kParts, add);
    return parts_;
  }

 private:
  static constexpr int kParts = kLanes / kRowsAtOnce;
  static Floats add(Floats a, Floats b) { return a + b; }

  // It has room for a few more rows, and for the pair of vectors that holds those.
  alignas(64) float parts_[Recurrence::kMostRows * kParts + 2 * kLanes] = {};
};

// exp(x). Just under 1 it is less 1, and so negative: see Decay.
HWY_INLINE Floats factor_of(Floats x) {
  return hn::IfThenElse(hn::And(x<all(0), x> all(-1.0F / 32)),
                        hn::MulAdd(x * x, polynomial(x, 1.0F / 24, 1.0F / 6, 0.5F), x),
                        exponential(x));
}

HWY_INLINE Floats times_factor(Floats state, Floats factor) {
  return hn::MulAdd(state, factor, hn::IfThenElseZero(factor < all(0), state));
}

// What a token keeps of the state. Near 1 that is held as its distance from 1, since the rounding
// of the factor itself would add up over a long text.
struct Decay {
  void set(const float* logarithms, bool by_column, int width) {
    const int count = by_column ? width : 1;
    is_slow =
        std::all_of(logarithms, logarithms + count, [](float x) { return std::abs(x) < 0.5F; });
    is_mixed = by_column && !is_slow;
    Floats factor = all(0);
    for (int i = 0; i < width; i += kLanes) {
      if (i < count) {
        const Floats logarithm = by_column ? load(logarithms + i) : all(*logarithms);
        factor = is_slow ? hn::Expm1(kFloats, logarithm) : factor_of(logarithm);
      }
      store(factor, factors + i);
    }
  }
  // Calls use(decayed), where decayed(row, column, values) gives what is kept of those.
  template <class Use>
  HWY_INLINE void with(Use use) const {
    if (is_slow)
      return use([this](int, int i, Floats s) { return hn::MulAdd(s, load(factors + i), s); });
    if (is_mixed)
      return use([this](int, int i, Floats s) { return times_factor(s, load(factors + i)); });
    use([this](int, int i, Floats s) { return s * load(factors + i); });
  }

  bool is_slow;
  bool is_mixed;
  alignas(64) float factors[kWidestState];
};

// Tokens lie too far apart for the hardware to see a stream.
HWY_INLINE void prefetch_token(const Recurrence& call, std::int64_t token) {
  for (int i = 0; i < call.width; i += 16) {
    hwy::Prefetch(call.keys[token] + i);
    hwy::Prefetch(call.queries[token] + i);
  }
  for (int i = 0; i < call.rows; i += 16) {
    hwy::Prefetch(call.x[token] + i);
    hwy::Prefetch(call.y[token] + i);
  }
}

}  // namespace qj::HWY_NAMESPACE
