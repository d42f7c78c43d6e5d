// From what size on a product of weights in place is faster than ggml's.
#pragma once

#include <cstdint>
#include <quantjit/quantjit.hpp>

namespace quantjit::llama {

struct BreakEven {
  std::int64_t rows = 1;     // of x, for each matrix
  std::int64_t outputs = 1;  // of a matrix
};

BreakEven break_even_of(const Format& format, Isa isa, Activations mode);

}  // namespace quantjit::llama
