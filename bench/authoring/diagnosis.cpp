#include "authoring/diagnosis.hpp"

#include <fmt/format.h>
#include <quantjit/authoring.hpp>

#include <algorithm>
#include <cmath>

#include "authoring/causes.hpp"

namespace jitbench {
namespace {

// Testing a cause adds rounding errors of its own.
constexpr double kLooseTolerance = 1e-5;
constexpr std::size_t kLargestRotation = 1024;

Reference loosely(const Format& format, std::vector<float> values) {
  return {std::move(values), format.info().in_multiple, kLooseTolerance};
}

std::vector<float> before_transform(const Format& format, std::vector<float> values) {
  quantjit::undo_transform(format, values);
  return values;
}

std::vector<double> sorted_magnitudes(std::span<const float> values) {
  std::vector<double> magnitudes;
  magnitudes.reserve(values.size());
  for (const float value : values) magnitudes.push_back(std::abs(value));
  std::ranges::sort(magnitudes);
  return magnitudes;
}

// A rotation keeps the length of every group. So do wrong signs and a wrong order, but those also
// keep the magnitudes.
bool differ_by_rotation(std::span<const float> a, std::span<const float> b, std::size_t group) {
  constexpr double kLeastChange = 1e-3;
  const auto finite = [](std::span<const float> values) {
    return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  };
  std::size_t measured = 0;
  std::size_t changed = 0;
  for (; !a.empty(); a = a.subspan(group), b = b.subspan(group)) {
    if (!finite(a.first(group)) || !finite(b.first(group))) continue;
    const std::vector<double> from = sorted_magnitudes(a.first(group));
    const std::vector<double> to = sorted_magnitudes(b.first(group));
    double from_energy = 0;
    double to_energy = 0;
    double change = 0;
    for (std::size_t i = 0; i < group; ++i) {
      from_energy += from[i] * from[i];
      to_energy += to[i] * to[i];
      change += (from[i] - to[i]) * (from[i] - to[i]);
    }
    if (std::abs(from_energy - to_energy) > kLooseTolerance * to_energy) return false;
    measured += to_energy > 0 ? 1 : 0;
    changed += change > kLeastChange * to_energy ? 1 : 0;
  }
  return 2 * changed > measured;
}

}  // namespace

Diagnosis::Diagnosis(const Reading& reading, const std::vector<float>& decoded,
                     const Reference& reference)
    : reading_(reading),
      decoded_(decoded),
      reference_(reference),
      stored_(before_transform(reading.format, decoded)),
      stored_reference_(
          loosely(reading.format, before_transform(reading.format, reference.values()))) {}

std::string Diagnosis::likely_cause() const {
  std::string cause = diagnose_reading(reading_, reference_);
  if (cause.empty()) cause = constant_factor();
  if (cause.empty()) cause = diagnose_permuted_values(reading_.format, stored_, stored_reference_);
  const AnyWeights row_major = reading_.weights().prepack(Order::row_major);
  for (const auto diagnose : {diagnose_permuted_entries, diagnose_wrong_offset,
                              diagnose_swapped_bits, diagnose_misplaced_bits}) {
    if (cause.empty()) cause = diagnose(row_major, stored_reference_);
  }
  if (cause.empty()) cause = wrong_transform();
  return cause;
}

std::optional<std::size_t> Diagnosis::first_wrong_before_transform() const {
  if (reading_.format.info().rotation == 0) return {};
  return stored_reference_.first_mismatch(stored_);
}

std::string Diagnosis::constant_factor() const {
  double cross = 0;
  double energy = 0;
  for (std::size_t i = 0; i < decoded_.size(); ++i) {
    const double value = decoded_[i];
    if (!std::isfinite(value * reference_.values()[i])) continue;
    cross += value * reference_.values()[i];
    energy += value * value;
  }
  const auto factor = static_cast<float>(cross / energy);
  if (!std::isnormal(factor) || std::abs(factor - 1) <= kLooseTolerance) return {};
  std::vector<float> scaled = decoded_;
  for (float& value : scaled) value *= factor;
  if (!loosely(reading_.format, reference_.values()).matches(scaled)) return {};
  return fmt::format(
      "constant factor: the expected values are {:.7g} times the descriptor's. Multiply `value` by "
      "that",
      factor);
}

std::string Diagnosis::wrong_transform() const {
  const bool has_transform = reading_.format.info().rotation != 0;
  if (has_transform && loosely(reading_.format, reference_.values()).matches(stored_)) {
    return "extra transform: the expected values are the descriptor's before its transform. Remove "
           "`transform`, or apply it in your decoder";
  }
  const std::size_t group = rotation_group();
  if (group == 0) return {};
  if (!has_transform) return missing_transform(group);
  return fmt::format(
      "transform differs: every {} values have the right length but another direction. Check the "
      "sizes, signs and order of the stages, then the order of the entries",
      group);
}

std::string Diagnosis::missing_transform(std::size_t group) const {
  const qj_format_info info = reading_.format.info();
  if (group % info.block_weights == 0 || info.block_weights % group == 0) {
    const std::string line = fmt::format("transform = [{{ hadamard = {} }}]", group);
    Reading rotated = reading_;
    rotated.format = Format::parse(line + '\n' + info.descriptor);
    if (loosely(rotated.format, reference_.values()).matches(rotated.weights().dequantize())) {
      return fmt::format(
          "transform missing: the expected values are a Hadamard rotation of the descriptor's\n"
          "Try: {}",
          line);
    }
  }
  return fmt::format(
      "transform missing: every {} values have the right length but another direction. Add a "
      "`transform` with a Hadamard stage of that size and your decoder's signs",
      group);
}

// The smallest that fits; 0 if none does.
std::size_t Diagnosis::rotation_group() const {
  for (std::size_t group = 2; group <= kLargestRotation && reading_.shape.in % group == 0;
       group *= 2) {
    if (differ_by_rotation(decoded_, reference_.values(), group)) return group;
  }
  return 0;
}

}  // namespace jitbench
