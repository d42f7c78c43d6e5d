#include "runtime/ops/trial_driver.hpp"

#include "dispatch/check/guarded_buffers.hpp"
#include "runtime/ops/loop_nest.hpp"

namespace qj {
namespace {

// Blocks so small that even a sample has several.
Tuning tuning_for_trial(const Variant& variant) {
  return {.direct_rows = variant.batched() ? 0 : variant.rows,
          .tile_rows = variant.rows,
          .tile_strips = std::max(1, variant.tile_strips),
          .block_units = 2,
          .block_strips = 4,
          .direct_strips = 8,
          .streams = 2};
}

// The C library tends to leave masks of all ones, under which a stray mask would do no harm.
[[gnu::target("avx512f")]] void clear_mask_registers() {
  asm volatile(".irp n, 1, 2, 3, 4, 5, 6, 7\n kxorw %%k\\n, %%k\\n, %%k\\n\n .endr"
               :
               :
               : "k1", "k2", "k3", "k4", "k5", "k6", "k7", "memory");
}

}  // namespace

void drive_on_trial(const Kernel& kernel, const Matrix& weights, std::span<const float> x,
                    std::span<float> y) {
  const int rows = kernel.variant.rows;
  const auto in = static_cast<std::int64_t>(weights.stored.in);
  const auto out = static_cast<std::int64_t>(weights.rows);
  const Tuning tuning = tuning_for_trial(kernel.variant);
  const KernelSet kernels(kernel, tuning);
  const LoopNest loops(kernels, weights, rows, rows);

  GuardedBuffers buffers;
  const auto room = [&](const char* name, std::uint64_t bytes) {
    return buffers.output<std::uint8_t>(name, bytes);
  };
  const std::span prepared = room("x as it is prepared", rows * loops.layout().row_bytes());
  const RowKernels& row_kernels = unchecked_row_kernels(kernel.plan.target);
  loops.layout().pack(row_kernels, {std::as_bytes(x).data(), FloatType::f32, in}, rows, prepared.data(), {});
  const LoopNest::Scratch<std::uint64_t> sizes = loops.scratch_sizes();
  const LoopNest::Scratch<std::uint8_t*> scratch = {
      room("its sums", sizes.sums).data(), room("the expanded weights", sizes.expanded).data(),
      room("the lines to prefetch", sizes.lines).data(),
      room("the padded weights", sizes.staging).data()};
  const std::uint8_t* tile = buffers.input("the prepared x", prepared).data();
  if (__builtin_cpu_supports("avx512f")) clear_mask_registers();
  loops.run(tile, scratch,
            {.kernels = row_kernels, .outputs = {0, out}, .y = {std::as_writable_bytes(y).data(), FloatType::f32, out}});
  buffers.require_intact();
}

}  // namespace qj
