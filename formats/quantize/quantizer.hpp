// Floats to blocks, derived from the descriptor alone. docs/quantizing.md describes the method.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "formats/layout/matrix.hpp"
#include "formats/quantize/interval.hpp"
#include "formats/range.hpp"

namespace qj {

struct Method;

class Quantizer {
 public:
  // Throws Fault::unsupported, with the reason, for a format that it cannot write.
  explicit Quantizer(const Geometry& geometry);

  // Of the values that it can hold, before the transform.
  Interval range() const { return range_; }
  // Throws, naming the element, unless the format can hold all these whole matrices.
  void check(std::span<const float> values) const;
  // A part of the rows, as for pack_rows, of one matrix of checked values. `importance` is empty,
  // or has a value for each input.
  void quantize(const float* values, std::span<const float> importance, bool favours_large,
                Range part, std::uint8_t* data) const;
  // Any number of checked rows, each to the place for its index, with the least effort.
  void store(std::span<const float> values,
             const std::function<std::uint8_t*(std::int64_t row)>& place_of) const;

 private:
  [[noreturn]] void reject(std::span<const float> values, std::size_t index) const;

  Geometry geometry_;
  const Method& method_;
  Interval range_;
};

}  // namespace qj
