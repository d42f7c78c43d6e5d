// A linear map T over groups of consecutive weights: original = T * stored.
#pragma once

#include <span>
#include <vector>

namespace qj {

// Walsh-Hadamard transforms of that size, not normalized. The nearest pairs come first.
void add_and_subtract(std::span<float> values, std::size_t size);

struct TransformStage {
  int hadamard = 0;             // the size of an orthonormal Walsh-Hadamard stage, or
  std::vector<float> diagonal;  // factors, repeated along the row

  int size() const { return hadamard != 0 ? hadamard : static_cast<int>(diagonal.size()); }
};

// Each function works in place on a whole number of groups.
struct Transform {
  std::vector<TransformStage> stages;  // in decoding order

  int group() const;  // 1 without stages
  void decode(std::span<float> stored) const;
  void encode(std::span<float> original) const;
  // x . (T u) = (T^T x) . u, so kernels never transform weights.
  void rotate_activations(std::span<float> x) const;
};

}  // namespace qj
