// What the packers of activations share.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

// Only such functions may use AVX2: inline code from other headers must still run on any x86-64.
#define QJ_AVX2 [[gnu::target("avx2")]]

namespace qj {

inline constexpr int kChunk = 32;  // values in a vector of bytes

QJ_AVX2 inline __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

QJ_AVX2 inline void store(void* to, __m256i vector) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), vector);
}

template <class T>
void put(std::uint8_t* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// In each lane. Compared as integers, magnitudes keep their order and a NaN is the largest.
QJ_AVX2 inline __m256i largest_magnitudes(const float* x, int count) {
  __m256i largest = _mm256_setzero_si256();
  for (int i = 0; i < count; i += 8)
    largest =
        _mm256_max_epi32(largest, _mm256_and_si256(load(x + i), _mm256_set1_epi32(INT32_MAX)));
  return largest;
}

}  // namespace qj
