// Operands made to expose a wrong kernel. The same arguments give the same values.
#pragma once

#include <cstdint>
#include <vector>

#include "formats/layout/matrix.hpp"

namespace qj {

// Row-major weights of random bits, except that
//   - the floats of a row are finite and of like magnitude, so that one wrong weight shows in a dot
//     product, while from row to row each bit of their exponents changes;
//   - tables are dealt like decks of cards, so that no entry is left out;
//   - for i8, every fourth row holds nothing but the least or the greatest code and sub-scale;
//   - with e4m3, whose NaN takes instructions of its own, every fourth row holds one.
class DemandingWeights {
 public:
  DemandingWeights(const Format& format, Activations mode, std::uint64_t rows, std::uint64_t in);

  // The fewest rows of `in` weights that hold every entry of every table, and those NaNs.
  static std::uint64_t rows_needed(const Format& format, Activations mode, std::uint64_t in);

  Matrix matrix() const { return {geometry_, bytes_.data()}; }

 private:
  Geometry geometry_;
  std::vector<std::uint8_t> bytes_;
};

// `rows` rows of `in` activations, none of which is near zero once it is rotated. For i8, three
// more rows follow, which drive integer sums to their limits.
std::vector<float> demanding_activations(const Format& format, Activations mode, std::uint64_t rows,
                                         std::uint64_t in);

}  // namespace qj
