// Work on rows of floats, which no descriptor shapes. reference.cpp defines it, highway/ makes it
// fast, and check.cpp compares the two. A result may lie exactly where an operand does.
#pragma once

#include <cstdint>

#include "jit/target.hpp"
#include "runtime/simd/float_rows.hpp"
#include "runtime/simd/recurrences.hpp"

namespace qj {

class KernelTable;

enum class Arithmetic { add, subtract, multiply, divide };

struct Function {
  enum Kind { affine, clamp, silu, gelu, gelu_tanh, sigmoid, tanh, exp, softplus, root, sin, cos };

  Kind kind = affine;
  float a = 1;  // affine: a * x + b; clamp: from a to b; silu: x * sigmoid(a * x)
  float b = 0;
};

enum class Normalization { rms, layer, l2, softmax };

// The sums of one row of x, as kernels leave them: 16 for each strip.
struct StripSums {
  const float* first;
  std::int64_t strip_step;  // within a column
  std::int64_t column_strips;
  std::int64_t column_step;
};

struct RowKernels {
  void (*widen)(FloatType type, const std::byte* x, float* y, std::int64_t count);
  void (*narrow)(const float* x, FloatType type, std::byte* y, std::int64_t count);
  void (*collect)(const StripSums& sums, std::int64_t strips, float* y);
  // b has one value if `b_step` is 0, and otherwise as many as a.
  void (*combine)(Arithmetic how, const float* a, const float* b, int b_step, float* y,
                  std::int64_t count);
  void (*apply)(const Function& function, const float* x, float* y, std::int64_t count);
  // `a` is a norm's epsilon, or the factor on a softmax's x.
  void (*normalize)(Normalization how, float a, const float* x, float* y, std::int64_t count);
  float (*sum)(const float* x, std::int64_t count);
  // Turns each pair by its angle. A pair is two neighbours, or one value of each half.
  void (*rotate)(bool by_halves, const float* x, const float* cosines, const float* sines, float* y,
                 std::int64_t pairs);
  // y[column][row] = x[row][column], bit for bit. Both counts are multiples of 8, and y lies apart.
  void (*transpose)(const float* x, std::int64_t rows, std::int64_t columns, float* y);

  void (*delta_rule)(const Recurrence& call);
  void (*scan)(const Recurrence& call);
  void (*convolve)(const Convolution& call);
};

extern const RowKernels kReferenceRows;
// The reference for a target without AVX2. Nobody has checked the others yet.
const RowKernels& unchecked_row_kernels(Target target);
// The best within the table's ISA that agree with the reference.
const RowKernels& checked_row_kernels(KernelTable& table);

}  // namespace qj
