#include "formats/descriptor/transform.hpp"

#include <algorithm>
#include <cmath>

namespace qj {
namespace {

// A constant distance lets the compiler vectorize the short strides too.
template <class Distance>
void butterflies(std::span<float> values, Distance distance) {
  for (std::size_t start = 0; start < values.size(); start += 2 * distance) {
    float* __restrict low = values.data() + start;
    float* __restrict high = low + distance;
    for (std::size_t i = 0; i < distance; ++i) {
      const float sum = low[i] + high[i];
      high[i] = low[i] - high[i];
      low[i] = sum;
    }
  }
}

void hadamard(std::span<float> values, std::size_t size) {
  // Scaling first keeps every partial sum no larger than the result can be.
  const auto scale = static_cast<float>(1 / std::sqrt(static_cast<double>(size)));
  for (float& value : values) value *= scale;
  add_and_subtract(values, size);
}

// Every stage is symmetric, and a Hadamard stage is its own inverse.
void apply(const TransformStage& stage, std::span<float> values, bool invert) {
  if (stage.hadamard != 0) return hadamard(values, stage.hadamard);
  const std::size_t size = stage.diagonal.size();
  for (std::size_t start = 0; start < values.size(); start += size) {
    float* group = values.data() + start;
    if (invert) {
      for (std::size_t i = 0; i < size; ++i) group[i] /= stage.diagonal[i];
    } else {
      for (std::size_t i = 0; i < size; ++i) group[i] *= stage.diagonal[i];
    }
  }
}

}  // namespace

void add_and_subtract(std::span<float> values, std::size_t size) {
  butterflies(values, std::integral_constant<std::size_t, 1>());
  if (size > 2) butterflies(values, std::integral_constant<std::size_t, 2>());
  if (size > 4) butterflies(values, std::integral_constant<std::size_t, 4>());
  for (std::size_t distance = 8; distance < size; distance *= 2) butterflies(values, distance);
}

int Transform::group() const {
  int group = 1;
  for (const TransformStage& stage : stages) group = std::max(group, stage.size());
  return group;
}

void Transform::decode(std::span<float> stored) const {
  for (const TransformStage& stage : stages) apply(stage, stored, false);
}

void Transform::encode(std::span<float> original) const {
  std::for_each(stages.rbegin(), stages.rend(), [&](auto& stage) { apply(stage, original, true); });
}

void Transform::rotate_activations(std::span<float> x) const {
  std::for_each(stages.rbegin(), stages.rend(), [&](auto& stage) { apply(stage, x, false); });
}

}  // namespace qj
