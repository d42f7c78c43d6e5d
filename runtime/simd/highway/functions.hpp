// Functions of single values.
namespace qj::HWY_NAMESPACE {

// The coefficients begin with the highest power's.
HWY_INLINE Floats polynomial(Floats x, float highest, auto... others) {
  Floats sum = all(highest);
  ((sum = hn::MulAdd(sum, x, all(others))), ...);
  return sum;
}

// Highway's own makes zero of a NaN, and goes wrong far above the range of floats.
HWY_INLINE Floats exponential(Floats x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kFloats, hn::Min(x, all(100))));
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats small = exponential(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < all(0), small, all(1)) / (all(1) + small);
}

// By the fit for erfc in Numerical Recipes, whose relative error stays under 1.2e-7.
HWY_INLINE Floats normal_distribution(Floats x) {
  const Floats z = hn::Abs(x) * all(1 / std::numbers::sqrt2_v<float>);
  const Floats t = all(2) / (all(2) + z);
  const Floats fit =
      polynomial(t, 0.17087277F, -0.82215223F, 1.48851587F, -1.13520398F, 0.27886807F, -0.18628806F,
                 0.09678418F, 0.37409196F, 1.00002368F, -1.26551223F);
  const Floats tail = all(0.5F) * t * exponential(hn::NegMulAdd(z, z, fit));
  return hn::IfThenElse(x < all(0), tail, all(1) - tail);
}

void apply(const Function& function, const float* from, float* to, std::int64_t count) {
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  const auto map = [&](auto value_of) {
    for_vectors(count, [&](auto vector) { vector.put(value_of(vector.from(from)), to); });
  };
  const Floats a = all(function.a);
  const Floats b = all(function.b);
  switch (function.kind) {
    case Function::affine:
      return map([&](Floats x) { return hn::MulAdd(a, x, b); });
    case Function::clamp:
      return map([&](Floats x) { return hn::IfThenElse(x > b, b, hn::IfThenElse(x < a, a, x)); });
    case Function::silu:
      return map([&](Floats x) { return x * sigmoid(a * x); });
    case Function::gelu:
      return map([&](Floats x) { return x * normal_distribution(x); });
    case Function::gelu_tanh:
      return map([&](Floats x) {
        return x * sigmoid(x * polynomial(x * x, 0.044715F * kSlope, kSlope));
      });
  }
}

}  // namespace qj::HWY_NAMESPACE
