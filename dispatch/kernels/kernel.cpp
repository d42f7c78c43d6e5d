#include "dispatch/kernels/kernel.hpp"

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

// A kernel adds unit_step after it has stepped through all strips.
Walk walk(const Patch& patch, const void* start, std::int64_t to_next_strip,
          std::int64_t to_next_unit) {
  return {reinterpret_cast<std::uintptr_t>(start), to_next_strip,
          to_next_unit - patch.strips * to_next_strip};
}

KernelArgs weight_arguments(const Patch& patch, int pass_rows, int stream_rows,
                            int prefetch_bytes) {
  const Geometry& geometry = *patch.geometry;
  const std::int64_t first = geometry.unit_offset(patch.first_row, patch.first_unit);
  const std::uint64_t next_row = patch.first_row + patch.strip_gap * kPanelRows;
  const std::int64_t to_strip = geometry.unit_offset(next_row, patch.first_unit) - first;
  const std::int64_t to_unit = geometry.unit_offset(patch.first_row, patch.first_unit + 1) - first;
  const std::int64_t header = geometry.header_offset(patch.first_row);

  KernelArgs args;
  args.stride = static_cast<std::int64_t>(geometry.stride);
  args.units = patch.units;
  args.strips = patch.strips;
  args[Pointer::weights] = walk(patch, patch.data + first, to_strip, to_unit);
  args[Pointer::header] =
      walk(patch, patch.data + header, geometry.header_offset(next_row) - header, 0);

  // A prefetch cannot fault, so it may run past the weights.
  Walk& prefetch = args[Pointer::prefetch];
  const std::uint8_t* start = patch.data + first;
  if (geometry.order == Order::row_major) {
    // The rows of the next pass, a few rows to a stream.
    prefetch = walk(patch, start, to_strip, to_unit * stream_rows);
    prefetch.start = patch.ahead != 0 ? patch.ahead : prefetch.start + pass_rows * geometry.stride;
    return args;
  }
  // The next unit of all strips. Each pass takes a part of every stream.
  if (geometry.order == Order::panel) {
    const bool strip_each = patch.strips == kPrefetchStreams;
    const std::int64_t part = to_unit / kPrefetchStreams;
    args.stride = strip_each ? to_strip : part;
    prefetch = walk(patch, start, strip_each ? part : to_strip, to_unit);
    prefetch.start += prefetch_bytes;
  } else if (geometry.format->unit_blocks == 1) {
    args.stride = patch.strips * to_strip / kPrefetchStreams;
    prefetch = walk(patch, start, to_strip / kPrefetchStreams, to_unit);
  } else {
    prefetch = args[Pointer::weights];
  }
  prefetch.start += to_unit;
  return args;
}

}  // namespace

KernelCode emit_kernel(const Format& format, Order order, Target target, const Variant& variant,
                       const KernelCode* sibling) {
  if (variant.batched() && sibling != nullptr) {
    return {sibling->expand, assemble(plan_tile(format, target, variant)),
            sibling->expanded_unit_bytes};
  }
  const KernelPlan plan = plan_kernel(format, order, target, variant);
  KernelCode code = {std::nullopt, assemble(plan.multiply), plan.expanded_unit_bytes,
                     plan.pass_rows};
  if (plan.expand) code.expand = assemble(*plan.expand);
  return code;
}

Kernel::Kernel(const Format& format, Target target, const Variant& variant, const KernelCode& code)
    : variant(variant),
      plan(format, target, variant.mode, variant.batched()),
      expanded_unit_bytes(code.expanded_unit_bytes),
      activation_unit_bytes(static_cast<int>(plan.bytes(format.unit_weights))),
      unit_prefetches(stretch_prefetches(format, plan, variant) * format.unit_weights /
                      plan.loop_body()),
      stream_rows(variant.one_row_stream ? code.pass_rows : kRowsInStream),
      amx(variant.amx ? std::optional(amx_config(plan, variant)) : std::nullopt),
      multiply_code(code.multiply),
      expand_code(code.expand),
      trips_in_unit_(format.unit_weights / plan.outer_trip()),
      pass_rows_(code.pass_rows),
      unit_weights_(format.unit_weights),
      amx_depth_(amx_depth(plan)) {}

void Kernel::multiply(const Patch& patch, const std::uint8_t* activations, float* sums,
                      int prefetch_bytes) const {
  KernelArgs args = weight_arguments(patch, pass_rows_, stream_rows, prefetch_bytes);
  args[Pointer::activations] = walk(patch, activations, 0, variant.rows * activation_unit_bytes);
  args[Pointer::sums] = walk(patch, sums, variant.rows * kPanelRows * 4, 0);
  multiply_code(args);
  for (int row = pass_rows_; row < kPanelRows; row += pass_rows_) {
    for (const Pointer pointer : {Pointer::weights, Pointer::header, Pointer::prefetch})
      args[pointer].start += pass_rows_ * args.stride;
    args[Pointer::sums].start += pass_rows_ * sizeof(float);
    multiply_code(args);
  }
}

void Kernel::expand(const Patch& patch, std::uint8_t* expanded, std::int64_t stride) const {
  KernelArgs args = weight_arguments(patch, kPanelRows, stream_rows, 0);
  args[Pointer::expanded] = walk(patch, expanded, stride, expanded_unit_bytes);
  (*expand_code)(args);
}

void Kernel::expand_wide(const Patch& patch, std::uint8_t* floats, float* largest) const {
  KernelArgs args = weight_arguments(patch, kPanelRows, stream_rows, 0);
  // It has no loop over the one strip.
  for (const Pointer pointer : {Pointer::weights, Pointer::header})
    args[pointer].unit_step += args[pointer].strip_step;
  args[Pointer::expanded] = walk(patch, floats, 0, expanded_unit_bytes);
  args[Pointer::sums] = walk(patch, largest, 0, 0);
  (*expand_code)(args);
}

void Kernel::multiply_expanded(const std::uint8_t* expanded, std::int64_t stride,
                               std::int64_t units, const std::uint8_t* activations, float* sums,
                               PrefetchList prefetch) const {
  KernelArgs args;
  args[Pointer::weights].start = prefetch.base;
  args.point(Pointer::prefetch, prefetch.offsets);
  args.stride = stride;
  args.units =
      amx ? ceil_div<std::int64_t>(units * unit_weights_, amx_depth_) : units * trips_in_unit_;
  args.point(Pointer::expanded, expanded);
  args.point(Pointer::activations, activations);
  args.point(Pointer::sums, sums);
  multiply_code(args);
}

}  // namespace qj
