// Descriptor + block order + ISA + variant -> programs.
//
// A *direct* kernel decodes and multiplies in one pass, which suits few activation rows. A
// *batched* kernel is two functions: one expands weights into a buffer in L1, and the other
// multiplies that buffer by one tile of rows after another.
#pragma once

#include <optional>

#include "formats/layout/matrix.hpp"
#include "jit/ir/program.hpp"
#include "jit/lower/dot_plan.hpp"

namespace qj {

struct Variant {
  Activations mode = Activations::f32;
  int rows = 1;                 // of activations
  int tile_strips = 0;          // that a batched kernel multiplies at once; 0 for a direct kernel
  int unroll = 1;               // the most stretches in one trip of the inner loop
  bool one_stream = false;      // a direct kernel prefetches panels in sequence, and into L1
  bool one_row_stream = false;  // and so rows in place
  bool amx = false;             // a batched kernel multiplies on tiles; see amx_kernel.hpp

  bool batched() const { return tile_strips != 0; }
  bool operator==(const Variant&) const = default;
};

struct KernelPlan {
  std::optional<Program> expand;
  Program multiply;
  int expanded_unit_bytes = 0;  // for one strip
  int pass_rows = kPanelRows;   // of each strip; the rest take further calls
};

// Most CPUs read memory fastest in several distant streams. While a direct kernel works on a unit
// of a strip, it prefetches as many bytes from Pointer::prefetch, in turn from this many streams.
// They lie KernelArgs::stride apart. In row-major order a stream is so many neighbouring rows.
inline constexpr int kPrefetchStreams = 4;
inline constexpr int kRowsInStream = kPanelRows / kPrefetchStreams;

// While it multiplies, a batched kernel prefetches the weights to be expanded next, from a list of
// offsets: this many in each stretch, so that the first few tiles fetch about all of them.
int stretch_prefetches(const Format& format, const DotPlan& plan, const Variant& variant);

KernelPlan plan_kernel(const Format& format, Order order, Target target, const Variant& variant);
// Only the second function of a batched kernel. The first is the same for all tiles.
Program plan_tile(const Format& format, Target target, const Variant& variant);

}  // namespace qj
