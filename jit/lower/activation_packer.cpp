#include "jit/lower/activation_packer.hpp"

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <tuple>

#include "formats/arithmetic.hpp"
#include "formats/reference/interpreter.hpp"

// Only these functions may use AVX2: inline code from headers must still run on any x86-64.
#define QJ_AVX2 [[gnu::target("avx2")]]

namespace qj {
namespace {

constexpr int kChunk = 32;  // values in a vector of bytes
constexpr int kLargestGroup = 256;

template <class T>
using GroupArray = std::array<T, kLargestGroup>;

QJ_AVX2 __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

QJ_AVX2 void store(void* to, __m256i vector) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), vector);
}

// Compared as integers, magnitudes keep their order and a NaN is the largest.
QJ_AVX2 float largest_magnitude(const float* x, int count) {
  __m256i largest = _mm256_setzero_si256();
  for (int i = 0; i < count; i += 8) {
    largest =
        _mm256_max_epi32(largest, _mm256_and_si256(load(x + i), _mm256_set1_epi32(INT32_MAX)));
  }
  __m128i four =
      _mm_max_epi32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
  four = _mm_max_epi32(four, _mm_shuffle_epi32(four, 0b1110));
  four = _mm_max_epi32(four, _mm_shuffle_epi32(four, 0b0001));
  return std::bit_cast<float>(_mm_cvtsi128_si32(four));
}

QJ_AVX2 __m256i round_eight(const float* x, float inverse) {
  return _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(x), _mm256_set1_ps(inverse)));
}

QJ_AVX2 __m256i round_chunk(const float* x, float inverse) {
  const __m256i low = _mm256_packs_epi32(round_eight(x, inverse), round_eight(x + 8, inverse));
  const __m256i high =
      _mm256_packs_epi32(round_eight(x + 16, inverse), round_eight(x + 24, inverse));
  return _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high),
                                     _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

// codes = 16 * high + low, with both in [-8, 8].
QJ_AVX2 void split_chunk(__m256i codes, std::int8_t* low, std::int8_t* high) {
  const __m256i nibble = _mm256_set1_epi8(15);
  const __m256i eight = _mm256_set1_epi8(8);
  const __m256i lows =
      _mm256_sub_epi8(_mm256_xor_si256(_mm256_and_si256(codes, nibble), eight), eight);
  const __m256i floors = _mm256_and_si256(_mm256_srli_epi16(codes, 4), nibble);
  const __m256i signed_floors = _mm256_sub_epi8(_mm256_xor_si256(floors, eight), eight);
  store(low, lows);
  store(high, _mm256_sub_epi8(signed_floors, _mm256_cmpgt_epi8(_mm256_setzero_si256(), lows)));
}

QJ_AVX2 void widen_chunk(__m256i codes, std::int8_t* even, std::int8_t* odd) {
  store(even, _mm256_srai_epi16(_mm256_slli_epi16(codes, 8), 8));
  store(odd, _mm256_srai_epi16(codes, 8));
}

// For every `span` codes: the sums of the first and of the second pair of each quad, in the halves
// of a word, as a kernel's 16-bit lanes see them.
QJ_AVX2 void sum_pairs(const std::int8_t* codes, int count, int span, std::uint32_t* sums) {
  const __m256i ones = _mm256_set1_epi8(1);
  if (span % 16 != 0) {
    for (int start = 0; start < count; start += span) {
      std::array<std::int16_t, 2> halves{};
      for (int i = 0; i < span; ++i) halves[i / 2 % 2] += codes[start + i];
      *sums++ = std::bit_cast<std::uint32_t>(halves);
    }
    return;
  }
  __m128i total = _mm_setzero_si128();
  for (int start = 0, left = span; start < count; start += 16) {
    const __m128i sixteen = _mm_loadu_si128(reinterpret_cast<const __m128i*>(codes + start));
    total = _mm_add_epi16(total, _mm_maddubs_epi16(_mm256_castsi256_si128(ones), sixteen));
    left -= 16;
    if (left != 0) continue;
    total = _mm_add_epi16(total, _mm_shuffle_epi32(total, 0b1110));
    *sums++ = _mm_cvtsi128_si32(_mm_add_epi16(total, _mm_shuffle_epi32(total, 0b0001)));
    total = _mm_setzero_si128();
    left = span;
  }
}

int both_halves(std::uint32_t sums) {
  return static_cast<std::int16_t>(sums) + static_cast<std::int16_t>(sums >> 16);
}

std::uint32_t seed(const DotPlan& plan, std::uint32_t sums) {
  const std::uint32_t minus_bias = -plan.bias;
  if (plan.wide_seeds) return minus_bias * both_halves(sums);
  return (minus_bias * sums & 0xFFFF) | minus_bias * (sums >> 16) << 16;
}

template <class T>
void put(std::uint8_t* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

class GroupPacker {
 public:
  GroupPacker(const DotPlan& plan, int row, int rows)
      : plan_(plan),
        stretches_(plan.group / plan.stretch),
        runs_(plan.stretch / plan.run),
        pieces_(plan.offset_span != 0 ? plan.group / plan.offset_span : 0),
        first_stretch_(row * plan.digits * plan.stretch_bytes),
        stretch_step_(rows * plan.digits * plan.stretch_bytes),
        tail_(stretches_ * stretch_step_ + row * plan.digits * plan.tail_bytes) {}

  // Reads whole chunks of x; a short group is followed by zeros.
  QJ_AVX2 void pack(const float* x, std::uint8_t* to) {
    const ActivationScale scale(largest_magnitude(x, plan_.group));
    pack_digit(x, scale.inverse, scale.scale, to + first_stretch_, to + tail_);
    if (plan_.digits == 1) return;
    for (int i = 0; i < std::max(plan_.group, kChunk); i += 8) {
      const __m256 steps = _mm256_mul_ps(_mm256_loadu_ps(x + i), _mm256_set1_ps(scale.inverse));
      const __m256 rounded = _mm256_round_ps(steps, _MM_FROUND_CUR_DIRECTION);
      _mm256_storeu_ps(&residues_[i], _mm256_sub_ps(steps, rounded));
    }
    pack_digit(residues_.data(), kDigitSteps, scale.scale / kDigitSteps,
               to + first_stretch_ + plan_.stretch_bytes, to + tail_ + plan_.tail_bytes);
  }

 private:
  QJ_AVX2 void pack_digit(const float* x, float inverse, float scale, std::uint8_t* stretch,
                          std::uint8_t* tail) {
    for (int i = 0; i < plan_.group; i += kChunk) {
      const __m256i chunk = round_chunk(x + i, inverse);
      store(&codes_[i], chunk);
      if (plan_.words) {
        widen_chunk(chunk, &planes_[0][i], &planes_[1][i]);
      } else if (plan_.planes == 2) {
        split_chunk(chunk, &planes_[0][i], &planes_[1][i]);
      }
    }
    for (int plane = 0; plane < plan_.planes; ++plane) {
      pack_plane(plan_.planes == 2 ? planes_[plane].data() : codes_.data(), plane, stretch);
    }
    put(tail, scale);
    if (pieces_ != 0) sum_pairs(codes_.data(), plan_.group, plan_.offset_span, sums_.data());
    for (int piece = 0; piece < pieces_; ++piece) {
      const int sum = both_halves(sums_[piece]);
      plan_.paired_offsets ? put(tail + 4 + 2 * piece, static_cast<std::int16_t>(sum))
                           : put(tail + 4 + 4 * piece, static_cast<float>(sum));
    }
  }

  QJ_AVX2 void pack_plane(const std::int8_t* codes, int plane, std::uint8_t* to) {
    if (plan_.bias != 0) sum_pairs(codes, plan_.group, plan_.run, sums_.data());
    for (int s = 0; s < stretches_; ++s, to += stretch_step_, codes += plan_.stretch) {
      if (plan_.stretch == kChunk) {
        store(to + plane * kChunk, load(codes));
      } else {
        std::memcpy(to + plane * plan_.stretch, codes, plan_.stretch);
      }
      for (int run = 0; plan_.bias != 0 && run < runs_; ++run) {
        put(to + plan_.seed_offset(plane * runs_ + run), seed(plan_, sums_[s * runs_ + run]));
      }
    }
  }

  const DotPlan plan_;
  const int stretches_;
  const int runs_;
  const int pieces_;
  const int first_stretch_;
  const int stretch_step_;
  const int tail_;
  GroupArray<float> residues_;
  GroupArray<std::int8_t> codes_;
  std::array<GroupArray<std::int8_t>, 2> planes_;
  GroupArray<std::uint32_t> sums_;
};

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
  GroupPacker packer(plan, row, rows);
  const std::size_t unit = format.unit_weights;
  const int group_step = rows * plan.group_bytes();
  std::array<float, kLargestUnit> staged;
  for (std::size_t start = 0; start < x.size(); start += unit) {
    const float* values = &x[start];
    if (start + unit > x.size() || !format.transform.stages.empty()) {
      prepare_reference(format, Activations::f32,
                        x.subspan(start, std::min(unit, x.size() - start)),
                        std::span(staged).first(unit));
      values = staged.data();
    }
    for (const float* end = values + unit; values != end;
         values += plan.group, tile += group_step) {
      if (plan.factoring) {
        pack_for_factoring(plan, values, tile + row * plan.stretch_bytes,
                           tile + rows * plan.stretch_bytes + row * plan.tail_bytes);
      } else if (plan.mode == Activations::bf16) {
        pack_bfloats(values, plan.group, tile + row * plan.stretch_bytes);
      } else if (plan.mode == Activations::f32) {
        std::memcpy(tile + row * plan.stretch_bytes, values, plan.stretch_bytes);
      } else if (plan.group >= kChunk) {
        packer.pack(values, tile);
      } else {
        std::array<float, kChunk> padded{};
        std::copy_n(values, plan.group, padded.begin());
        packer.pack(padded.data(), tile);
      }
    }
  }
}

}  // namespace qj
