#include "jit/lower/activation_packer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <tuple>

#include "formats/arithmetic.hpp"
#include "formats/reference/interpreter.hpp"
#include "jit/lower/integer_packer.hpp"
#include "jit/lower/packing_steps.hpp"

namespace qj {
namespace {

QJ_AVX2 float largest_magnitude(const float* x, int count) {
  const __m256i eight = largest_magnitudes(x, count);
  __m128i four = _mm_max_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
  four = _mm_max_epi32(four, _mm_shuffle_epi32(four, 0b1110));
  four = _mm_max_epi32(four, _mm_shuffle_epi32(four, 0b0001));
  return std::bit_cast<float>(_mm_cvtsi128_si32(four));
}

QJ_AVX2 float sum_floats(const float* x, int count) {
  __m256 eight = _mm256_loadu_ps(x);
  for (int i = 8; i < count; i += 8) eight = _mm256_add_ps(eight, _mm256_loadu_ps(x + i));
  __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
  four = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_add_ss(four, _mm_movehdup_ps(four)));
}

QJ_AVX2 void pack_for_factoring(const DotPlan& plan, const float* x, std::uint8_t* stretch,
                                std::uint8_t* tail) {
  // Scaled up by this, x is still too small to overflow with any weight.
  constexpr float kUp = 0x1p28F;
  const float largest = largest_magnitude(x, plan.group);
  const float factor = largest > kLargestUnscaledX       ? 1 / kLargestUnscaledX
                       : largest < 1 / kLargestUnscaledX ? kUp
                                                         : 1;
  std::array<float, kChunk> scaled;
  for (int i = 0; i < plan.group; i += 8) {
    const __m256 eight = _mm256_mul_ps(_mm256_loadu_ps(x + i), _mm256_set1_ps(factor));
    _mm256_storeu_ps(&scaled[i], eight);
    store(stretch + 4 * i, _mm256_castps_si256(eight));
  }
  put(tail, 1 / factor);
  for (int run = 0; run < plan.offset_terms(); ++run)
    put(tail + 4 + 4 * run, sum_floats(&scaled[run * plan.run], plan.run));
}

// Only the kernels of a CPU with these instructions take bf16.
[[gnu::target("avx512bf16,avx512bw,avx512vl")]] void pack_bfloats(const float* x, int count,
                                                                  std::uint8_t* to) {
  for (int i = 0; i < count; i += 16) {
    const __mmask16 present = low_mask(std::min(16, count - i));
    const __m256bh rounded = _mm512_cvtneps_pbh(_mm512_maskz_loadu_ps(present, x + i));
    _mm256_mask_storeu_epi16(to + 2 * i, present, reinterpret_cast<__m256i>(rounded));
  }
}

// x is whole groups.
void pack_groups(const DotPlan& plan, std::span<const float> x, int row, int rows,
                 std::uint8_t* tile) {
  if (has_integers(plan.mode)) return pack_integers(plan, x, row, rows, tile);
  const int group_step = rows * plan.group_bytes();
  for (std::size_t start = 0; start < x.size(); start += plan.group, tile += group_step) {
    std::uint8_t* stretch = tile + row * plan.stretch_bytes;
    if (plan.factoring) {
      pack_for_factoring(plan, &x[start], stretch,
                         tile + rows * plan.stretch_bytes + row * plan.tail_bytes);
    } else if (plan.mode == Activations::bf16) {
      pack_bfloats(&x[start], plan.group, stretch);
    } else {
      std::memcpy(stretch, &x[start], plan.stretch_bytes);
    }
  }
}

// The pieces are too short to be worth a call of memcpy.
QJ_AVX2 void copy_words(const std::uint8_t* from, int bytes, std::uint8_t* to) {
  if (bytes < kChunk) {
    for (int i = 0; i < kChunk && i < bytes; i += 4) std::memcpy(to + i, from + i, 4);
    return;
  }
  store(to, load(from));
  for (int i = bytes - kChunk; i > 0; i -= kChunk) store(to + i, load(from + i));
}

QJ_AVX2 void copy_groups(const DotPlan& plan, std::size_t groups, const std::uint8_t* alone,
                         int row, int rows, std::uint8_t* tile) {
  const auto [stretches, stretch_bytes, tail_bytes] = std::tuple(
      plan.group / plan.stretch, plan.digits * plan.stretch_bytes, plan.digits * plan.tail_bytes);
  for (; groups != 0; --groups, alone += tail_bytes, tile += rows * tail_bytes) {
    for (int s = 0; s < stretches; ++s, alone += stretch_bytes, tile += rows * stretch_bytes) {
      copy_words(alone, stretch_bytes, tile + row * stretch_bytes);
    }
    copy_words(alone, tail_bytes, tile + row * tail_bytes);
  }
}

}  // namespace

void copy_activations(const DotPlan& plan, std::size_t weights, const std::uint8_t* alone, int row,
                      int rows, std::uint8_t* tile) {
  copy_groups(plan, weights / plan.group, alone, row, rows, tile);
}

void pack_activations(const Format& format, const DotPlan& plan, std::span<const float> x, int row,
                      int rows, std::uint8_t* tile) {
  const std::size_t unit = format.unit_weights;
  const std::size_t ready = format.transform.stages.empty() ? x.size() / unit * unit : 0;
  if (ready != 0) pack_groups(plan, x.first(ready), row, rows, tile);
  // The rest must first be rotated or padded.
  std::array<float, kLargestUnit> staged;
  const std::size_t most = kLargestUnit / unit * unit;
  for (std::size_t start = ready; start < x.size(); start += most) {
    const std::span part = x.subspan(start, std::min(most, x.size() - start));
    const std::span units = std::span(staged).first(round_up(part.size(), unit));
    prepare_reference(format, Activations::f32, part, units);
    pack_groups(plan, units, row, rows, tile + rows * plan.bytes(start));
  }
}

}  // namespace qj
