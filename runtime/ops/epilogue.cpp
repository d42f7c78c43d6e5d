#include "runtime/ops/epilogue.hpp"

#include <array>
#include <cstring>

#include "formats/layout/panel_layout.hpp"

namespace qj {
namespace {

using StripOfSums = std::array<float, kPanelRows>;

// A constant `count` lets the compiler vectorize whole strips.
template <class Count>
void finish_row(const Epilogue& epilogue, const float* sums, Count count, std::int64_t row,
                std::int64_t column, std::byte* y) {
  StripOfSums values{};
  std::copy_n(sums, +count, values.begin());
  if (epilogue.bias != nullptr) {
    for (int i = 0; i < count; ++i) values[i] += epilogue.bias[column + i];
  }
  if (epilogue.gating != Gating::none) apply_gating(epilogue.gating, values);
  if (epilogue.factors != nullptr) {
    const float* factors = epilogue.factors + row * epilogue.outputs.size() + column;
    for (int i = 0; i < count; ++i) values[i] *= factors[i];
  }
  if (epilogue.accumulate) {
    StripOfSums before;
    widen(epilogue.y.type, y, std::span(before).first(count));
    for (int i = 0; i < count; ++i) values[i] += before[i];
  }
  narrow(std::span(values).first(count), epilogue.y.type, y);
}

}  // namespace

void Epilogue::write(const float* sums, Range rows, std::int64_t first_output) const {
  const Range kept = outputs.within({first_output, first_output + kPanelRows});
  const std::int64_t column = kept.first - outputs.first;
  const bool only_copies = y.type == FloatType::f32 && bias == nullptr && gating == Gating::none &&
                           factors == nullptr && !accumulate;
  sums += kept.first - first_output;
  for (std::int64_t row = rows.first; row < rows.last; ++row, sums += kPanelRows) {
    std::byte* to = y.at(y_rows != nullptr ? y_rows[row] : row, column);
    if (kept.size() != kPanelRows) {
      finish_row(*this, sums, kept.size(), row, column, to);
    } else if (only_copies) {
      std::memcpy(to, sums, sizeof(StripOfSums));
    } else {
      finish_row(*this, sums, std::integral_constant<int, kPanelRows>(), row, column, to);
    }
  }
}

}  // namespace qj
