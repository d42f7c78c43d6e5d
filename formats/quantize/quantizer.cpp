#include "formats/quantize/quantizer.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "formats/error.hpp"
#include "formats/layout/repack.hpp"
#include "formats/quantize/row_quantizer.hpp"

namespace qj {
namespace {

// Leaves room to round a scale up without decoding to infinity.
constexpr double kMaxScaledValue = 0x1p120;

// A search may use any level of any knob, where the quick method keeps to a term's bounds.
std::pair<Interval, Interval> scales_and_offsets(const Recipe& recipe) {
  if (!recipe.search) return {recipe.scale.bounds, recipe.offset.bounds};
  Interval scales{recipe.scale.constant, recipe.scale.constant};
  Interval offsets{recipe.offset.constant, recipe.offset.constant};
  for (const Dial& knob : recipe.search->knobs) {
    const Interval levels{std::clamp<double>(knob.levels.lowest(), -kMaxScaledValue, 0),
                          std::clamp<double>(knob.levels.highest(), 0, kMaxScaledValue)};
    if (knob.role == Dial::Role::scale) scales = scales * levels;
    if (knob.role == Dial::Role::offset || knob.shared) offsets = offsets * levels;
  }
  return {scales, offsets};
}

Interval range_of(const Recipe& recipe) {
  const auto [scales, offsets] = scales_and_offsets(recipe);
  const auto [low, high] = scales * recipe.level_range;
  const double most = recipe.has_factors() ? kMaxScaledValue : FLT_MAX;
  const Interval finite{-most, most};
  return {finite.clamp(low + offsets.low), finite.clamp(high + offsets.high)};
}

}  // namespace

Quantizer::Quantizer(const Geometry& geometry)
    : geometry_(geometry), recipe_(recipe_of(*geometry.format)), range_(range_of(recipe_)) {}

void Quantizer::check(std::span<const float> values) const {
  const auto fits = [low = static_cast<float>(range_.low),
                     high = static_cast<float>(range_.high)](float value) {
    return std::isgreaterequal(value, low) && std::islessequal(value, high);
  };
  std::vector<float> stored;
  for (std::size_t first = 0; first < values.size(); first += geometry_.in) {
    const std::span row = values.subspan(first, geometry_.in);
    stored.assign(row.begin(), row.end());
    geometry_.format->transform.encode(stored);
    // Counting vectorizes, which searching does not.
    if (std::ranges::count_if(stored, fits) == std::ssize(stored)) continue;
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

void Quantizer::quantize(const float* values, Range part, std::uint8_t* data) const {
  const std::size_t in = geometry_.in;
  if (in == 0) return pack_rows([](std::uint64_t, std::uint8_t*) {}, geometry_, part, data);
  RowQuantizer rows(*geometry_.format, recipe_, in);
  const auto produce = [&](std::uint64_t row, std::uint8_t* bytes) {
    rows.quantize({values + row * in, in}, bytes);
  };
  pack_rows(produce, geometry_, part, data);
}

}  // namespace qj
