#include "formats/quantize/quantizer.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <vector>

#include "formats/error.hpp"
#include "formats/layout/repack.hpp"
#include "formats/quantize/lanes.hpp"
#include "formats/quantize/row_quantizer.hpp"

namespace qj {
namespace {

// Leaves room to round a scale up without decoding to infinity.
constexpr double kMaxScaledValue = 0x1p120;
// An input that a calibration never saw may still be used.
constexpr float kLeastImportance = 1e-9F;

// A search may use any level of any dial, where the quick method keeps to a term's bounds.
std::pair<Interval, Interval> scales_and_offsets(const Method& method) {
  if (!method.search) return {method.scale.bounds, method.offset.bounds};
  Interval scales{method.scale.constant, method.scale.constant};
  Interval offsets{method.offset.constant, method.offset.constant};
  for (const Dial& dial : method.search->dials) {
    const Interval levels{std::clamp<double>(dial.levels.lowest(), -kMaxScaledValue, 0),
                          std::clamp<double>(dial.levels.highest(), 0, kMaxScaledValue)};
    if (dial.role == Dial::Role::scale) scales = scales * levels;
    if (dial.role == Dial::Role::offset || dial.shared) offsets = offsets * levels;
  }
  return {scales, offsets};
}

Interval range_of(const Method& method) {
  const auto [scales, offsets] = scales_and_offsets(method);
  const auto [low, high] = scales * method.level_range;
  const double most = method.has_factors() ? kMaxScaledValue : FLT_MAX;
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
std::vector<float> stored_importance(const Transform& transform, std::span<const float> given) {
  if (given.empty() || std::ranges::min(given) == std::ranges::max(given)) return {};
  const float most = std::ranges::max(given);
  std::vector<float> importance;
  for (const float value : given) importance.push_back(std::max(value / most, kLeastImportance));
  // A Hadamard stage spreads each error evenly over its inputs.
  for (const TransformStage& stage : transform.stages) {
    for (auto first = importance.begin(); stage.hadamard != 0 && first != importance.end();) {
      const float sum = std::accumulate(first, first + stage.hadamard, 0.0F);
      first = std::fill_n(first, stage.hadamard, sum / static_cast<float>(stage.hadamard));
    }
  }
  return importance;
}

bool are_all_within(std::span<const float> values, Interval range) {
  const auto low = static_cast<float>(range.low);
  const auto high = static_cast<float>(range.high);
  lanes::Ints inside = ~lanes::Ints{};
  const auto include = [&](lanes::Floats some) { inside &= (some >= low) & (some <= high); };
  std::size_t i = 0;
  for (; i + lanes::kCount <= values.size(); i += lanes::kCount) include(lanes::load(&values[i]));
  for (; i < values.size(); ++i) include(lanes::all(values[i]));
  return (inside[0] & inside[1] & inside[2] & inside[3]) != 0;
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
  RowQuantizer rows(*geometry_.format, method_, in, Effort::full,
                    {stored_importance(geometry_.format->transform, importance), favours_large});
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
  RowQuantizer rows(format, method_.unselected ? *method_.unselected : method_, in,
                    Effort::single_trial);
  std::vector<std::uint8_t> bytes(row_bytes + format.unit_bytes + kCellSlack);
  for (std::int64_t row = 0; row * in < values.size(); ++row) {
    std::ranges::fill(bytes, 0);
    rows.quantize(values.subspan(row * in, in), bytes.data());
    std::copy_n(bytes.begin(), row_bytes, place_of(row));
  }
}

}  // namespace qj
