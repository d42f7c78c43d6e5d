// Highway includes this file again for each of its targets. Which of them runs is not left to
// Highway, since it must follow the context's ISA.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numbers>

#include "formats/layout/panel_layout.hpp"
#include "formats/range.hpp"
#include "formats/reference/interpreter.hpp"
#include "formats/reference/wide_rounding.hpp"
#include "jit/lower/wide_kernel.hpp"
#include "runtime/simd/activation_packer.hpp"
#include "runtime/simd/row_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/simd/targets.cpp"
#include <hwy/foreach_target.h>
// These must follow it.
#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
// Each builds on those before it.
// clang-format off
#include "runtime/simd/highway/vectors.hpp"
#include "runtime/simd/highway/functions.hpp"
#include "runtime/simd/highway/rows.hpp"
#include "runtime/simd/highway/norms.hpp"
#include "runtime/simd/highway/state_blocks.hpp"
#include "runtime/simd/highway/chunks.hpp"
#include "runtime/simd/highway/recurrences.hpp"
#include "runtime/simd/highway/rounding.hpp"
#include "runtime/simd/highway/wide_rounding.hpp"
#include "runtime/simd/highway/packing.hpp"
// clang-format on

namespace qj::HWY_NAMESPACE {
constexpr RowKernels kRows = {widen, narrow, collect,   combine,    apply, normalize,
                              sum,   rotate, transpose, delta_rule, scan,  convolve};
constexpr GroupPacker kPacker = {pack_groups, copy_groups, round_strip};
}  // namespace qj::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace qj {

const RowKernels& unchecked_row_kernels(Target target) {
  return target.has(kAvx512) ? N_AVX3::kRows : target.has(kAvx2) ? N_AVX2::kRows : kReferenceRows;
}

const GroupPacker& group_packer(Target target) {
  return target.has(kAvx512) ? N_AVX3::kPacker : N_AVX2::kPacker;
}

}  // namespace qj
#endif
