#pragma once

#include <cstdint>

#include "formats/layout/matrix.hpp"

namespace qj {

// SplitMix64: quick, and the same on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}
  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }
  float uniform(float low, float high) {
    return low + (high - low) * 0x1p-24F * static_cast<float>(next() >> 40);
  }

 private:
  std::uint64_t state_;
};

// Random bits, except that floats are finite and of like magnitude, so that a mistake in any one
// weight shows in a dot product. A seed gives the same weights in every order.
void fill_with_samples(const Geometry& geometry, std::uint64_t seed, std::uint8_t* data);

}  // namespace qj
