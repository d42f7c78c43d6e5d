// Conversions and arithmetic on rows.
namespace qj::HWY_NAMESPACE {

constexpr hn::Rebind<hwy::float16_t, decltype(kFloats)> kHalves;
constexpr hn::Rebind<std::uint16_t, decltype(kFloats)> kCodes;

void widen(FloatType type, const std::byte* x, float* y, std::int64_t count) {
  const std::int64_t whole = type == FloatType::f32 ? count : count / kLanes * kLanes;
  if (type == FloatType::f32) std::memmove(y, x, count * sizeof(float));
  for (std::int64_t i = 0; type != FloatType::f32 && i < whole; i += kLanes) {
    const auto codes = hn::LoadU(kCodes, reinterpret_cast<const std::uint16_t*>(x) + i);
    store(type == FloatType::f16
              ? hn::PromoteTo(kFloats, hn::BitCast(kHalves, codes))
              : hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, codes))),
          y + i);
  }
  if (whole < count) kReferenceRows.widen(type, x + 2 * whole, y + whole, count - whole);
}

// Older versions of Highway truncate.
HWY_INLINE auto to_bfloats(Floats x) {
  const auto bits = hn::BitCast(kWords, x);
  const auto is_odd = hn::ShiftRight<16>(bits) & hn::Set(kWords, 1);
  const auto rounded =
      hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(x)), bits | hn::Set(kWords, 1U << 22),
                     bits + hn::Set(kWords, 0x7FFF) + is_odd);
  return hn::TruncateTo(kCodes, hn::ShiftRight<16>(rounded));
}

void narrow(const float* x, FloatType type, std::byte* y, std::int64_t count) {
  const std::int64_t whole = type == FloatType::f32 ? 0 : count / kLanes * kLanes;
  for (std::int64_t i = 0; i < whole; i += kLanes) {
    hn::StoreU(type == FloatType::f16 ? hn::BitCast(kCodes, hn::DemoteTo(kHalves, load(x + i)))
                                      : to_bfloats(load(x + i)),
               kCodes, reinterpret_cast<std::uint16_t*>(y) + i);
  }
  if (whole < count) kReferenceRows.narrow(x + whole, type, y + 2 * whole, count - whole);
}

void collect(const StripSums& given, std::int64_t strips, float* y) {
  const StripSums sums = given;
  for (const float* column = sums.first; strips > 0; column += sums.column_step) {
    for (std::int64_t strip = 0; strip < sums.column_strips && strips > 0; ++strip, --strips) {
      for (int i = 0; i < kPanelRows; i += kLanes, y += kLanes)
        store(load(column + strip * sums.strip_step + i), y);
    }
  }
}

// Each half of a vector takes four rows.
void transpose(const float* x, std::int64_t rows, std::int64_t columns, float* y) {
  constexpr hn::FixedTag<float, 4> kFour;
  constexpr hn::FixedTag<float, 8> kEight;
  for (std::int64_t row = 0; row < rows; row += 8) {
    for (std::int64_t column = 0; column < columns; column += 4) {
      const auto from = [&](int i) {
        const float* first = x + (row + i) * columns + column;
        return hn::Combine(kEight, hn::LoadU(kFour, first + 4 * columns), hn::LoadU(kFour, first));
      };
      const auto put_two = [&](int i, auto of_even_rows, auto of_odd_rows) {
        float* first = y + (column + i) * rows + row;
        hn::StoreU(hn::InterleaveLower(kEight, of_even_rows, of_odd_rows), kEight, first);
        hn::StoreU(hn::InterleaveUpper(kEight, of_even_rows, of_odd_rows), kEight, first + rows);
      };
      const auto a = from(0);
      const auto b = from(1);
      const auto c = from(2);
      const auto d = from(3);
      put_two(0, hn::InterleaveLower(kEight, a, c), hn::InterleaveLower(kEight, b, d));
      put_two(2, hn::InterleaveUpper(kEight, a, c), hn::InterleaveUpper(kEight, b, d));
    }
  }
}

void combine(Arithmetic how, const float* a, const float* b, int b_step, float* y,
             std::int64_t count) {
  const auto map = [&](auto join) {
    if (b_step != 0)
      return for_vectors(count, [&](auto at) { at.put(join(at.from(a), at.from(b)), y); });
    const Floats same = all(*b);
    for_vectors(count, [&](auto at) { at.put(join(at.from(a), same), y); });
  };
  if (how == Arithmetic::add) map([](Floats left, Floats right) { return left + right; });
  if (how == Arithmetic::subtract) map([](Floats left, Floats right) { return left - right; });
  if (how == Arithmetic::multiply) map([](Floats left, Floats right) { return left * right; });
  if (how == Arithmetic::divide) map([](Floats left, Floats right) { return left / right; });
}

}  // namespace qj::HWY_NAMESPACE
