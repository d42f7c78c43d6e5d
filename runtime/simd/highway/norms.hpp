// What takes a whole row: sums, norms and rotations.
namespace qj::HWY_NAMESPACE {

// Of term(x). One sum would make each addition wait for the one before.
template <class Term>
HWY_INLINE float sum_of(const float* x, std::int64_t count, Term term) {
  Floats total = all(0);
  for (; count >= 4 * kLanes; count -= 4 * kLanes, x += 4 * kLanes) {
    total += (term(load(x)) + term(load(x + kLanes))) +
             (term(load(x + 2 * kLanes)) + term(load(x + 3 * kLanes)));
  }
  for_vectors(count, [&](auto at) { total += at.keep(term(at.from(x)), all(0)); });
  return hn::GetLane(hn::SumOfLanes(kFloats, total));
}

float sum(const float* x, std::int64_t count) {
  return sum_of(x, count, [](Floats value) { return value; });
}

void softmax(float factor, const float* x, float* y, std::int64_t count) {
  Floats largest = all(-INFINITY);
  for_vectors(count, [&](auto at) {
    largest = hn::Max(largest, at.keep(at.from(x) * all(factor), largest));
  });
  largest = hn::MaxOfLanes(kFloats, largest);
  for_vectors(count, [&](auto at) { at.put(exponential(at.from(x) * all(factor) - largest), y); });
  const float inverse = 1 / sum(y, count);
  combine(Arithmetic::multiply, y, &inverse, 0, y, count);
}

void normalize(Normalization how, float a, const float* x, float* y, std::int64_t count) {
  if (how == Normalization::softmax) return softmax(a, x, y, count);
  const Floats mean = all(how == Normalization::layer ? sum(x, count) / count : 0);
  const float squares =
      sum_of(x, count, [&](Floats value) { return (value - mean) * (value - mean); });
  const Floats inverse = all(1 / (how == Normalization::l2 ? std::max(std::sqrt(squares), a)
                                                           : std::sqrt(squares / count + a)));
  for_vectors(count, [&](auto at) { at.put((at.from(x) - mean) * inverse, y); });
}

void rotate(bool by_halves, const float* x, const float* cosines, const float* sines, float* y,
            std::int64_t pairs) {
  const auto turn = [&](auto at, Floats& real, Floats& imaginary) {
    const Floats turned = hn::NegMulAdd(imaginary, at.from(sines), real * at.from(cosines));
    imaginary = hn::MulAdd(imaginary, at.from(cosines), real * at.from(sines));
    real = turned;
  };
  if (by_halves) {
    return for_vectors(pairs, [&](auto at) {
      Floats real = at.from(x);
      Floats imaginary = at.from(x + pairs);
      turn(at, real, imaginary);
      at.put(real, y);
      at.put(imaginary, y + pairs);
    });
  }
  std::int64_t i = 0;
  for (; i + kLanes <= pairs; i += kLanes) {
    Floats real;
    Floats imaginary;
    hn::LoadInterleaved2(kFloats, x + 2 * i, real, imaginary);
    turn(WholeVector{i}, real, imaginary);
    hn::StoreInterleaved2(real, imaginary, kFloats, y + 2 * i);
  }
  if (i < pairs)
    kReferenceRows.rotate(false, x + 2 * i, cosines + i, sines + i, y + 2 * i, pairs - i);
}

}  // namespace qj::HWY_NAMESPACE
