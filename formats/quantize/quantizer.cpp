#include "formats/quantize/quantizer.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <memory_resource>
#include <numeric>
#include <vector>

#include "formats/error.hpp"
#include "formats/layout/repack.hpp"
#include "formats/quantize/plan.hpp"
#include "formats/quantize/row_quantizer.hpp"

namespace qj {
namespace {

// An input that a calibration never saw may still be used.
constexpr float kLeastImportance = 1e-9F;
// Holds all that storing rows of up to 1,024 values needs.
constexpr std::size_t kStackBytes = 16384;

Interval range_of(const Method& method) {
  const auto [scales, offsets] = method.bounds;
  const auto [low, high] = scales * method.level_range;
  const double most = method.factors.empty() ? FLT_MAX : kMaxScaledValue;
  const Interval finite{-most, most};
  return {finite.clamp(low + offsets.low), finite.clamp(high + offsets.high)};
}

// No value grows by more than this in the inverse of the transform, with room for its rounding.
double most_growth(const Transform& transform) {
  double growth = 1;
  for (const TransformStage& stage : transform.stages) {
    if (stage.hadamard != 0) {
      growth *= 1.001 * std::sqrt(stage.hadamard);
      continue;
    }
    const float least = std::ranges::min(stage.diagonal, {}, [](float x) { return std::abs(x); });
    growth *= std::max(1.001 / std::abs(least), 1.0);
  }
  return growth;
}

// What each value before the transform matters, up to 1. Empty if all matter alike.
std::vector<float> stored_importance(const Transform& transform, std::span<const float> given,
                                     std::size_t in) {
  std::vector<double> costs(given.begin(), given.end());
  if (given.empty()) costs.assign(transform.group(), 1);
  std::for_each(transform.stages.rbegin(), transform.stages.rend(), [&](const auto& stage) {
    for (std::size_t i = 0; stage.hadamard == 0 && i < costs.size(); ++i) {
      const double factor = stage.diagonal[i % stage.diagonal.size()];
      costs[i] *= factor * factor;
    }
    // A Hadamard stage spreads each error evenly over its inputs.
    for (auto first = costs.begin(); stage.hadamard != 0 && first != costs.end();) {
      const double sum = std::accumulate(first, first + stage.hadamard, 0.0);
      first = std::fill_n(first, stage.hadamard, sum / stage.hadamard);
    }
  });
  const auto [least, most] = std::ranges::minmax(costs);
  if (least == most || !std::isfinite(most)) return {};
  std::vector<float> importance(in);
  for (std::size_t i = 0; i < in; ++i)
    importance[i] = std::max(static_cast<float>(costs[i % costs.size()] / most), kLeastImportance);
  return importance;
}

bool are_all_within(std::span<const float> values, Interval range) {
  const auto low = static_cast<float>(range.low);
  const auto high = static_cast<float>(range.high);
  int outside = 0;  // a loop that never ends early is vectorized
  for (const float value : values) outside |= int{!(value >= low)} | int{!(value <= high)};
  return outside == 0;
}

}  // namespace

Quantizer::Quantizer(const Geometry& geometry)
    : geometry_(geometry), method_(method_of(*geometry.format)), range_(range_of(method_)) {}

void Quantizer::check(std::span<const float> values) const {
  const Transform& transform = geometry_.format->transform;
  const double safe = std::min(-range_.low, range_.high) / most_growth(transform);
  if (are_all_within(values, transform.stages.empty() ? range_ : Interval{-safe, safe})) return;

  std::vector<float> stored;
  for (std::size_t first = 0; first < values.size(); first += geometry_.in) {
    const std::span row = values.subspan(first, geometry_.in);
    stored.assign(row.begin(), row.end());
    transform.encode(stored);
    if (are_all_within(stored, range_)) continue;
    const auto fits = [&](const float& value) { return are_all_within({&value, 1}, range_); };
    reject(values, first + (std::ranges::find_if_not(stored, fits) - stored.begin()));
  }
}

void Quantizer::reject(std::span<const float> values, std::size_t index) const {
  // A transform mixes its group, so the blame goes to the largest member.
  const Format& format = *geometry_.format;
  const std::size_t group_size = format.transform.group();
  const std::span group = values.subspan(index - index % group_size, group_size);
  const float& culprit = *std::ranges::max_element(
      group, {}, [](float value) { return std::isnan(value) ? INFINITY : std::abs(value); });

  const std::size_t position = &culprit - values.data();
  const std::size_t row = position / geometry_.in;
  std::string element =
      fmt::format("element ({}, {})", row % geometry_.rows, position % geometry_.in);
  if (values.size() > geometry_.rows * geometry_.in) {
    element += fmt::format(" of expert {}", row / geometry_.rows);
  }
  if (!std::isfinite(culprit)) {
    fail(Fault::argument, "{} is {}; only finite values can be quantized", element, culprit);
  }
  fail(Fault::argument,
       "{} is {}, but {} holds only values from {:g} to {:g}{}; rescale the weights", element,
       culprit, format.name, range_.low, range_.high,
       format.transform.stages.empty() ? "" : " after its transform");
}

void Quantizer::quantize(const float* values, std::span<const float> importance, bool favours_large,
                         Range part, std::uint8_t* data) const {
  const std::size_t in = geometry_.in;
  if (in == 0) return pack_rows([](std::uint64_t, std::uint8_t*) {}, geometry_, part, data);
  const std::vector<float> by_input =
      stored_importance(geometry_.format->transform, importance, in);
  RowQuantizer rows(*geometry_.format, method_, in,
                    effort_for(method_, !by_input.empty(), favours_large),
                    {by_input, favours_large});
  const auto produce = [&](std::uint64_t row, std::uint8_t* bytes) {
    rows.quantize({values + row * in, in}, bytes);
  };
  pack_rows(produce, geometry_, part, data);
}

void Quantizer::store(std::span<const float> values,
                      const std::function<std::uint8_t*(std::int64_t row)>& place_of) const {
  const Format& format = *geometry_.format;
  const std::size_t in = geometry_.in;
  const std::size_t row_bytes = Geometry(format, Order::row_major, 1, in).size;
  std::array<std::byte, kStackBytes> stack;  // NOLINT(*-member-init): it is raw memory
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  RowQuantizer rows(format, method_, in, effort_for_cache(method_), {}, &memory);
  std::pmr::vector<std::uint8_t> bytes(row_bytes + format.unit_bytes + kCellSlack, &memory);
  for (std::int64_t row = 0; row * in < values.size(); ++row) {
    std::ranges::fill(bytes, 0);
    rows.quantize(values.subspan(row * in, in), bytes.data());
    std::copy_n(bytes.begin(), row_bytes, place_of(row));
  }
}

}  // namespace qj
