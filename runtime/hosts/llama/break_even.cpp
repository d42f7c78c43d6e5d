#include "break_even.hpp"

#include <quantjit/authoring.hpp>

namespace quantjit::llama {
namespace {

// ggml multiplies such floats as they lie, while we first transpose them and copy x.
constexpr BreakEven kWideFloats = {.rows = 64, .outputs = 256};

// Slower kernels spend their time on lookups in a grid, which ggml does as fast, but again for each
// row of x.
constexpr double kMostInstructionsPerWeight = 0.8;

}  // namespace

BreakEven break_even_of(const Format& format, Isa isa, Activations mode) {
  // Whoever asks for exact results or for the interpreter has put speed second.
  if (mode == Activations::f32 || isa == Isa::scalar) return {};
  const qj_format_info info = format.info();
  if (info.block_weights == 1) return info.block_bytes > 1 ? kWideFloats : BreakEven();
  const Lowering kernel(format, Order::row_major, {.isa = isa, .activations = mode});
  const bool looks_up = info.i8_group != 0 &&
                        kernel.functions()[0].instructions_per_weight > kMostInstructionsPerWeight;
  return {.rows = looks_up ? 2 : 1};
}

}  // namespace quantjit::llama
