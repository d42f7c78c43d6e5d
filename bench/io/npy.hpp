// NumPy's .npy files of floats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace jitbench {

using Dimensions = std::vector<std::uint64_t>;

struct Array {
  Dimensions shape;
  std::vector<float> values;  // in C order
};

// Takes versions 1 to 3, float16, float32 and float64, either byte order, and C or Fortran order.
Array parse_npy(std::span<const std::byte> file);
Array read_npy(const std::filesystem::path& path);

// The bytes that precede the values of a float32 array in C order.
std::string npy_header(const Dimensions& shape);

// As Python prints it: "(2, 3)" or "(2,)".
std::string shape_text(const Dimensions& shape);

// Fails if the count overflows.
std::uint64_t element_count(const Dimensions& shape);

}  // namespace jitbench
