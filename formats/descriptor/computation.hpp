// Integer operations that turn the bits of a cell into a code, for codebooks that are a formula and
// no table. They work modulo 2^32.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace qj {

class TomlValue;

struct IntegerStep {
  // Fingerprints hold these numbers.
  enum class Kind { add, multiply, mask, shift_right, xor_shifted, sum_bytes, distance };
  Kind kind = Kind::add;
  std::vector<std::uint32_t> operands;  // one for all columns, or one for each

  std::uint32_t operand(int column) const { return operands[operands.size() == 1 ? 0 : column]; }
};

using Computation = std::vector<IntegerStep>;

// For cells of `width` bits.
Computation read_computation(const TomlValue& steps, int width);

std::uint32_t compute_code(std::span<const IntegerStep> steps, std::uint32_t bits, int column);
int column_count(std::span<const IntegerStep> steps);
// No result is greater than this.
std::uint32_t result_bound(std::span<const IntegerStep> steps, int width);

}  // namespace qj
