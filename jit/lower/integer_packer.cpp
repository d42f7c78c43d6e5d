// Rounds x eight chunks at a time, so that their scales and sums each fill a vector.
#include "jit/lower/integer_packer.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "formats/reference/interpreter.hpp"
#include "jit/lower/packing_steps.hpp"

namespace qj {
namespace {

constexpr int kChunks = 8;
constexpr int kPortion = kChunks * kChunk;  // the largest group

template <class T>
using Portion = std::array<T, kPortion>;
using ByChunk = std::array<float, kChunks>;

// The sums of the first and of the second pair of each quad, as a kernel's 16-bit lanes see them.
struct PairSums {
  std::int16_t first;
  std::int16_t second;

  int total() const { return first + second; }
};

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

// A large x comes from memory. A prefetch cannot fault, so it may run past the end.
void prefetch_chunk(const float* x) {
  constexpr int kAheadBytes = 4096;
  asm("prefetcht0 %c1(%0)\n prefetcht0 64+%c1(%0)" : : "r"(x), "i"(kAheadBytes));
}

struct Largest {
  QJ_AVX2 __m256i operator()(__m256i a, __m256i b) const { return _mm256_max_epi32(a, b); }
};
struct SumOfWords {
  QJ_AVX2 __m256i operator()(__m256i a, __m256i b) const { return _mm256_add_epi16(a, b); }
};

// Lane i of each half combines that half of vector i.
template <class Combine>
QJ_AVX2 __m256i reduce_halves(const __m256i* four, Combine combine) {
  const __m256i first =
      combine(_mm256_unpacklo_epi32(four[0], four[1]), _mm256_unpackhi_epi32(four[0], four[1]));
  const __m256i second =
      combine(_mm256_unpacklo_epi32(four[2], four[3]), _mm256_unpackhi_epi32(four[2], four[3]));
  return combine(_mm256_unpacklo_epi64(first, second), _mm256_unpackhi_epi64(first, second));
}

// The ActivationScale of each chunk's group.
QJ_AVX2 void find_scales(const float* x, int group, ByChunk& scales, ByChunk& inverses) {
  __m256i chunks[kChunks];  // NOLINT(modernize-avoid-c-arrays): a template would drop the alignment
  for (int i = 0; i < kChunks; ++i) chunks[i] = largest_magnitudes(x + i * kChunk, kChunk);
  const __m256i low = reduce_halves(chunks, Largest());
  const __m256i high = reduce_halves(chunks + 4, Largest());
  __m256i bits = _mm256_max_epi32(_mm256_permute2x128_si256(low, high, 0x20),
                                  _mm256_permute2x128_si256(low, high, 0x31));
  for (int distance = 1; distance < group / kChunk; distance *= 2) {
    const __m256i others =
        _mm256_xor_si256(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(distance));
    bits = _mm256_max_epi32(bits, _mm256_permutevar8x32_epi32(bits, others));
  }
  const __m256 magnitudes = _mm256_castsi256_ps(bits);
  const __m256 not_finite = _mm256_cmp_ps(magnitudes, _mm256_set1_ps(FLT_MAX), _CMP_NLE_UQ);
  const __m256 largest = _mm256_max_ps(magnitudes, _mm256_set1_ps(ActivationScale::kFloor));
  const __m256 steps = _mm256_set1_ps(127);
  _mm256_storeu_ps(scales.data(), _mm256_or_ps(not_finite, _mm256_div_ps(largest, steps)));
  _mm256_storeu_ps(inverses.data(), _mm256_andnot_ps(not_finite, _mm256_div_ps(steps, largest)));
}

// For every `span` of the first `count` codes of a portion.
QJ_AVX2 void sum_pairs(const std::int8_t* codes, int count, int span, PairSums* sums) {
  if (span != 16 && span % kChunk != 0) {
    for (int start = 0; start < count; start += span, ++sums) {
      std::array<std::int16_t, 2> halves{};
      for (int i = 0; i < span; ++i) halves[i / 2 % 2] += codes[start + i];
      *sums = {halves[0], halves[1]};
    }
    return;
  }
  for (int start = 0; start < count; start += 4 * kChunk) {
    __m256i pairs[4];  // NOLINT(modernize-avoid-c-arrays): as above
    for (int i = 0; i < 4; ++i)
      pairs[i] = _mm256_maddubs_epi16(_mm256_set1_epi8(1), load(codes + start + i * kChunk));
    const __m256i halves = reduce_halves(pairs, SumOfWords());
    if (span == 16) {
      store(sums + start / 16,
            _mm256_permutevar8x32_epi32(halves, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    } else {
      _mm_storeu_si128(
          reinterpret_cast<__m128i*>(sums + start / kChunk),
          _mm_add_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
    }
  }
  // Longer spans are powers of two.
  for (int summed = kChunk; summed < span; summed *= 2) {
    for (int i = 0; 2 * summed * i < count; ++i) {
      sums[i] = {static_cast<std::int16_t>(sums[2 * i].first + sums[2 * i + 1].first),
                 static_cast<std::int16_t>(sums[2 * i].second + sums[2 * i + 1].second)};
    }
  }
}

class PortionPacker {
 public:
  PortionPacker(const DotPlan& plan, int row, int rows)
      : plan_(plan),
        stretches_(plan.group / plan.stretch),
        runs_(plan.stretch / plan.run),
        pieces_(plan.offset_span != 0 ? plan.group / plan.offset_span : 0),
        first_stretch_(row * plan.digits * plan.stretch_bytes),
        stretch_step_(rows * plan.digits * plan.stretch_bytes),
        tail_(stretches_ * stretch_step_ + row * plan.digits * plan.tail_bytes),
        group_step_(rows * plan.group_bytes()) {}

  // Reads a whole portion, and writes its first groups. Returns their end.
  QJ_AVX2 std::uint8_t* pack(const float* x, int groups, std::uint8_t* to) {
    find_scales(x, plan_.group, scales_, inverses_);
    pack_digit(x, groups, to + first_stretch_, to + tail_);
    if (plan_.digits == 2) {
      for (int i = 0; i < kPortion; i += 8) {
        const __m256 steps =
            _mm256_mul_ps(_mm256_loadu_ps(x + i), _mm256_set1_ps(inverses_[i / kChunk]));
        const __m256 rounded = _mm256_round_ps(steps, _MM_FROUND_CUR_DIRECTION);
        _mm256_storeu_ps(&residues_[i], _mm256_sub_ps(steps, rounded));
      }
      inverses_.fill(kDigitSteps);
      for (float& scale : scales_) scale /= kDigitSteps;
      pack_digit(residues_.data(), groups, to + first_stretch_ + plan_.stretch_bytes,
                 to + tail_ + plan_.tail_bytes);
    }
    return to + groups * group_step_;
  }

 private:
  QJ_AVX2 void pack_digit(const float* x, int groups, std::uint8_t* stretch, std::uint8_t* tail) {
    for (int i = 0; i < kPortion; i += kChunk) {
      const __m256i chunk = round_chunk(x + i, inverses_[i / kChunk]);
      prefetch_chunk(x + i);
      store(&codes_[i], chunk);
      if (plan_.words) {
        widen_chunk(chunk, &planes_[0][i], &planes_[1][i]);
      } else if (plan_.planes == 2) {
        split_chunk(chunk, &planes_[0][i], &planes_[1][i]);
      }
    }
    for (int plane = 0; plane < plan_.planes; ++plane)
      pack_plane(plan_.planes == 2 ? planes_[plane].data() : codes_.data(), plane, groups, stretch);
    pack_tails(groups, tail);
  }

  // Sizes are copied first, since a store of bytes could change any member.
  QJ_AVX2 void pack_plane(const std::int8_t* codes, int plane, int groups, std::uint8_t* to) {
    const int stretch = plan_.stretch;
    const int runs = plan_.bias != 0 ? runs_ : 0;
    const int first_seed = plan_.seed_offset(plane * runs_);
    const auto [stretches, stretch_step, group_step] =
        std::array{stretches_, stretch_step_, group_step_};
    if (runs != 0) find_seeds(codes, groups);
    const std::uint32_t* seed = seeds_.data();
    for (; groups != 0; --groups, to += group_step) {
      for (int s = 0; s < stretches; ++s, codes += stretch) {
        std::uint8_t* start = to + s * stretch_step;
        if (stretch == kChunk) {
          store(start + plane * kChunk, load(codes));
        } else {
          std::memcpy(start + plane * stretch, codes, stretch);
        }
        if (runs == 1) {
          put(start + first_seed, *seed++);
        } else {
          for (int run = 0; run < runs; ++run) put(start + first_seed + 4 * run, *seed++);
        }
      }
    }
  }

  QJ_AVX2 void find_seeds(const std::int8_t* codes, int groups) {
    sum_pairs(codes, groups * plan_.group, plan_.run, sums_.data());
    const __m256i factor = _mm256_set1_epi16(static_cast<std::int16_t>(-plan_.bias));
    for (int i = 0; i < groups * stretches_ * runs_; i += 8) {
      const __m256i sums = load(&sums_[i]);
      store(&seeds_[i],
            plan_.wide_seeds ? _mm256_madd_epi16(sums, factor) : _mm256_mullo_epi16(sums, factor));
    }
  }

  QJ_AVX2 void pack_tails(int groups, std::uint8_t* tail) {
    const auto [pieces, chunks, group_step] =
        std::array{pieces_, plan_.group / kChunk, group_step_};
    const bool paired = plan_.paired_offsets;
    if (pieces != 0)
      sum_pairs(codes_.data(), groups * plan_.group, plan_.offset_span, sums_.data());
    for (int group = 0; group < groups; ++group, tail += group_step) {
      put(tail, scales_[group * chunks]);
      for (int piece = 0; piece < pieces; ++piece) {
        const int sum = sums_[group * pieces + piece].total();
        paired ? put(tail + 4 + 2 * piece, static_cast<std::int16_t>(sum))
               : put(tail + 4 + 4 * piece, static_cast<float>(sum));
      }
    }
  }

  const DotPlan& plan_;
  const int stretches_;  // in a group
  const int runs_;       // in a stretch
  const int pieces_;     // of a group, each with its own offset
  const int first_stretch_;
  const int stretch_step_;
  const int tail_;
  const int group_step_;
  ByChunk scales_;
  ByChunk inverses_;
  Portion<float> residues_;
  Portion<std::int8_t> codes_;
  std::array<Portion<std::int8_t>, 2> planes_;
  std::array<PairSums, kPortion / kQuad> sums_{};
  std::array<std::uint32_t, kPortion / kQuad> seeds_;
};

}  // namespace

void pack_integers(const DotPlan& plan, std::span<const float> x, int row, int rows,
                   std::uint8_t* tile) {
  PortionPacker packer(plan, row, rows);
  // A group that is shorter than a chunk has a portion to itself.
  const std::size_t step = plan.group >= kChunk ? kPortion : plan.group;
  const int groups = static_cast<int>(step) / plan.group;
  for (; step == kPortion && x.size() >= step; x = x.subspan(step))
    tile = packer.pack(x.data(), groups, tile);
  if (x.empty()) return;
  Portion<float> padded{};
  for (std::size_t start = 0; start < x.size(); start += step) {
    const std::size_t count = std::min(step, x.size() - start);
    std::copy_n(&x[start], count, padded.begin());
    tile = packer.pack(padded.data(), static_cast<int>(count) / plan.group, tile);
  }
}

}  // namespace qj
