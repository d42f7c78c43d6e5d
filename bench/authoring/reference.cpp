#include "authoring/reference.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace jitbench {
namespace {

constexpr int kUlps = 4;
constexpr double kRotatedTolerance = 1e-6;

}  // namespace

// Errors are measured against the group, since the terms of one value may cancel.
Reference::Reference(std::vector<float> values, std::size_t group, double tolerance)
    : values_(std::move(values)), group_(group), allowed_((values_.size() + group - 1) / group) {
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (!std::isfinite(values_[i])) continue;
    double& allowed = allowed_[i / group];
    allowed = std::max(allowed, tolerance * std::max(std::abs(values_[i]), FLT_MIN));
  }
}

Reference Reference::for_format(const Format& format, std::vector<float> values) {
  const qj_format_info info = format.info();
  if (info.rotation != 0) return {std::move(values), info.rotation, kRotatedTolerance};
  return {std::move(values), info.block_weights, kUlps * FLT_EPSILON};
}

std::string Reference::tolerance_text(const Format& format) {
  return format.info().rotation != 0
             ? fmt::format("{} of the largest value of their group", kRotatedTolerance)
             : fmt::format("{} ulps of the largest value of their block", kUlps);
}

bool Reference::accepts(std::size_t index, float value) const {
  const double expected = values_[index];
  return value == expected || (std::isnan(value) && std::isnan(expected)) ||
         std::abs(value - expected) <= allowed_[index / group_];
}

std::optional<std::size_t> Reference::first_mismatch(std::span<const float> decoded) const {
  for (std::size_t i = 0; i < decoded.size(); ++i) {
    if (!accepts(i, decoded[i])) return i;
  }
  return {};
}

}  // namespace jitbench
