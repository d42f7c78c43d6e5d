#include "runtime/ops/epilogue.hpp"

#include <array>

#include "formats/arithmetic.hpp"
#include "formats/layout/panel_layout.hpp"

namespace qj {
namespace {

constexpr std::int64_t kStripsAtOnce = 32;
constexpr std::int64_t kRowsAhead = 2;  // rows of y are too short to be seen as a stream
using StripValues = std::array<float, kStripsAtOnce * kPanelRows>;

}  // namespace

std::byte* Epilogue::place_of(std::int64_t row, std::int64_t column) const {
  if (y_rows == nullptr) return y.at(row, column);
  return y.at(summed == 1 ? y_rows[row] : y_rows[row] / summed, column);
}

void Epilogue::finish(float* values, std::int64_t count, std::int64_t row, std::int64_t column,
                      std::byte* to) const {
  // The last step writes straight to y, if that holds binary32.
  const bool is_wide = y.type == FloatType::f32;
  auto steps = (bias != nullptr) + functions.size() + (factors != nullptr) +
               (row_factors != nullptr) + accumulate;
  const bool ends_in_y = is_wide && steps != 0;
  const auto result = [&] {
    return --steps == 0 && is_wide ? reinterpret_cast<float*>(to) : values;
  };
  const auto combine = [&](Arithmetic how, const float* other) {
    kernels.combine(how, values, other, 1, result(), count);
  };
  if (bias != nullptr) combine(Arithmetic::add, bias + column);
  for (const Function& function : functions) kernels.apply(function, values, result(), count);
  if (factors != nullptr) combine(Arithmetic::multiply, factors + row * outputs.size() + column);
  if (row_factors != nullptr)
    kernels.combine(Arithmetic::multiply, values, &row_factors[y_rows[row]], 0, result(), count);
  if (accumulate) {
    StripValues before;
    if (!is_wide) kernels.widen(y.type, to, before.data(), count);
    combine(Arithmetic::add, is_wide ? reinterpret_cast<float*>(to) : before.data());
  }
  if (!ends_in_y) kernels.narrow(values, y.type, to, count);
}

void Epilogue::write(StripSums sums, std::int64_t strips, Range rows,
                     std::int64_t first_output) const {
  const bool only_copies = y.type == FloatType::f32 && bias == nullptr && functions.empty() &&
                           factors == nullptr && !accumulate;
  const std::int64_t columns =
      strips <= kStripsAtOnce ? strips : kStripsAtOnce / sums.column_strips;
  for_parts({0, strips}, columns * sums.column_strips, [&](Range part) {
    const Range whole = {first_output + part.first * kPanelRows,
                         first_output + part.last * kPanelRows};
    const Range kept = outputs.within(whole);
    const std::int64_t column = kept.first - outputs.first;
    StripSums own = sums;
    for (std::int64_t row = rows.first; row < rows.last; ++row, own.first += kPanelRows) {
      std::byte* to = place_of(row, column);
      if (row + kRowsAhead < row_count)
        prefetch(place_of(row + kRowsAhead, column), kept.size() * bytes_of(y.type));
      if (only_copies && kept == whole) {
        kernels.collect(own, part.size(), reinterpret_cast<float*>(to));
      } else {
        alignas(64) StripValues values;
        kernels.collect(own, part.size(), values.data());
        finish(&values[kept.first - whole.first], kept.size(), row, column, to);
      }
    }
    sums.first += columns * sums.column_step;
  });
}

}  // namespace qj
