// An emitted kernel, and the arguments that make it walk stored weights.
#pragma once

#include <cstdint>
#include <optional>

#include "dispatch/kernels/executable.hpp"
#include "jit/lower/amx_kernel.hpp"
#include "jit/lower/kernel_plan.hpp"

namespace qj {

// Whole strips and whole units of stored weights.
struct Patch {
  const Geometry* geometry = nullptr;
  const std::uint8_t* data = nullptr;
  std::uint64_t first_row = 0;
  std::int64_t strips = 1;
  std::int64_t strip_gap = 1;  // 1 for neighbouring strips
  std::uint64_t first_unit = 0;
  std::int64_t units = 1;
  // In row-major order, where to prefetch from, if not from the next strip.
  std::uintptr_t ahead = 0;
};

// Lines to prefetch, which need not exist.
struct PrefetchList {
  std::uintptr_t base = 0;
  const std::int64_t* offsets = nullptr;  // Kernel::unit_prefetches for each unit
};

struct KernelCode {
  std::optional<MachineCode> expand;
  MachineCode multiply;
  int expanded_unit_bytes = 0;
  int pass_rows = kPanelRows;
};

// A batched kernel takes its first function from `sibling`, if there is one: the code for another
// tile in the same mode.
KernelCode emit_kernel(const Format& format, Order order, Target target, const Variant& variant,
                       const KernelCode* sibling = nullptr);

// `activations` points at the first unit to multiply. Sums are added to; see Multiplier.
class Kernel {
 public:
  Kernel(const Format& format, Target target, const Variant& variant, const KernelCode& code);

  // A direct kernel.
  void multiply(const Patch& patch, const std::uint8_t* activations, float* sums,
                int prefetch_bytes) const;
  // A batched kernel. Each strip's buffer is `stride` bytes after the one before.
  void expand(const Patch& patch, std::uint8_t* expanded, std::int64_t stride) const;
  // In w8a8, for one strip; see wide_kernel.hpp.
  void expand_wide(const Patch& patch, std::uint8_t* floats, float* largest) const;
  void multiply_expanded(const std::uint8_t* expanded, std::int64_t stride, std::int64_t units,
                         const std::uint8_t* activations, float* sums, PrefetchList prefetch) const;

  const Variant variant;
  const DotPlan plan;
  const int expanded_unit_bytes;    // for one strip
  const int activation_unit_bytes;  // for one row; in w8a8 a whole span takes as many
  const int unit_prefetches;
  const int stream_rows;  // that a direct kernel prefetches as one run, in row-major order
  const std::optional<AmxConfig> amx;  // that an AmxSession must load for multiply_expanded
  const Executable multiply_code;
  const std::optional<Executable> expand_code;

 private:
  int trips_in_unit_;  // of a batched kernel's outer loop
  int pass_rows_;
  int unit_weights_;
  int amx_depth_;
};

}  // namespace qj
