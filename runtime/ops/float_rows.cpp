#include "runtime/ops/float_rows.hpp"

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "dispatch/cpu/cpu.hpp"
#include "formats/half.hpp"

namespace qj {
namespace {

// Both take whole vectors, and return how many values that was.
[[gnu::target("avx,f16c")]] std::size_t widen_halves(const std::uint16_t* from,
                                                     std::span<float> to) {
  std::size_t i = 0;
  for (; i + 8 <= to.size(); i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(&to[i], _mm256_cvtph_ps(halves));
  }
  return i;
}

[[gnu::target("avx,f16c")]] std::size_t narrow_halves(std::span<const float> from,
                                                      std::uint16_t* to) {
  std::size_t i = 0;
  for (; i + 8 <= from.size(); i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(&from[i]), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
  return i;
}

}  // namespace

void widen(FloatType type, const std::byte* from, std::span<float> to) {
  const auto* codes = reinterpret_cast<const std::uint16_t*>(from);
  if (type == FloatType::f32) {
    std::memcpy(to.data(), from, to.size_bytes());
  } else if (type == FloatType::bf16) {
    std::transform(codes, codes + to.size(), to.begin(), bfloat_to_float);
  } else {
    const std::size_t done = host_cpu().avx2 ? widen_halves(codes, to) : 0;
    std::transform(codes + done, codes + to.size(), to.begin() + done, half_to_float);
  }
}

void widen_picked(FloatType type, const std::byte* from, std::span<const std::uint32_t> picks,
                  float* to) {
  const auto* codes = reinterpret_cast<const std::uint16_t*>(from);
  const auto pick = [&](auto value_at) { std::ranges::transform(picks, to, value_at); };
  if (type == FloatType::f32)
    pick([&](std::uint32_t i) { return reinterpret_cast<const float*>(from)[i]; });
  if (type == FloatType::bf16) pick([&](std::uint32_t i) { return bfloat_to_float(codes[i]); });
  if (type == FloatType::f16) pick([&](std::uint32_t i) { return half_to_float(codes[i]); });
}

void narrow(std::span<const float> from, FloatType type, std::byte* to) {
  auto* codes = reinterpret_cast<std::uint16_t*>(to);
  if (type == FloatType::f32) {
    std::memcpy(to, from.data(), from.size_bytes());
  } else if (type == FloatType::bf16) {
    std::ranges::transform(from, codes, float_to_bfloat);
  } else {
    const std::size_t done = host_cpu().avx2 ? narrow_halves(from, codes) : 0;
    std::ranges::transform(from.subspan(done), codes + done, float_to_half);
  }
}

}  // namespace qj
