// The checked arguments of attention, as in qj_attention, with every stride filled in.
#pragma once

#include <algorithm>
#include <span>

#include "dispatch/kernels/attention_kernel.hpp"
#include "formats/error.hpp"
#include "formats/range.hpp"
#include "runtime/simd/row_kernels.hpp"

namespace qj {

struct CacheView {
  const FormatPtr* format = nullptr;
  const std::uint8_t* data = nullptr;
  int width = 0;
  std::int64_t row_bytes = 0;
  std::int64_t positions = 0;
  std::int64_t position_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t sequence_stride = 0;  // 0 if all sequences share it

  StoredRows rows_of(std::int64_t sequence, std::int64_t head) const {
    return {data + sequence * sequence_stride + head * head_stride, position_stride};
  }
};

// In elements.
struct QueryStrides {
  std::int64_t sequence = 0;
  std::int64_t token = 0;
  std::int64_t head = 0;
};

// A *row* is one head of one token. Those that share a head of the cache are numbered token by
// token, and are attended together.
struct Query {
  std::int64_t sequence;
  std::int64_t token;
  std::int64_t head;

  std::int64_t offset(const QueryStrides& strides) const {
    return sequence * strides.sequence + token * strides.token + head * strides.head;
  }
};

struct AttentionCall {
  std::int64_t group() const { return heads / cache_heads; }
  std::int64_t rows() const { return tokens * group(); }
  Query query(std::int64_t sequence, std::int64_t cache_head, std::int64_t row) const {
    return {sequence, row / group(), cache_head * group() + row % group()};
  }
  ScoreSettings score_settings() const { return {softcap != 0 ? scale / softcap : scale, softcap}; }
  // Writes a query as K's stored values need it, and zeros after it.
  void rotate_query(const Query& query, std::span<float> padded) const {
    std::fill(std::ranges::copy(q_of(query), padded.begin()).out, padded.end(), 0.0F);
    (*keys.format)->transform.rotate_activations(padded.first(keys.width));
  }
  std::span<const float> q_of(const Query& query) const {
    return {q + query.offset(q_strides), static_cast<std::size_t>(keys.width)};
  }
  std::span<float> y_of(const Query& query) const {
    return {y + ((query.sequence * tokens + query.token) * heads + query.head) * values.width,
            static_cast<std::size_t>(values.width)};
  }
  // The row of the cache at a position; negative if there is none.
  std::int64_t cache_row(std::int64_t sequence, std::int64_t position) const {
    if (listed_rows == nullptr) return position;
    const std::int64_t row = listed_rows[sequence * positions + position];
    return row < keys.positions ? row : -1;
  }
  void check_lengths() const {
    for (std::int64_t i = 0; lengths != nullptr && i < sequences; ++i) {
      if (lengths[i] >= 0 && lengths[i] <= positions) continue;
      fail(Fault::argument, "sequence {} has length {}; give from 0 to {}", i, lengths[i],
           positions);
    }
  }
  // This reads the whole list, so only one share does it. The others take a bad row for none.
  void check_listed_rows() const {
    for (std::int64_t i = 0; listed_rows != nullptr && i < sequences * positions; ++i) {
      if (listed_rows[i] < keys.positions) continue;
      fail(Fault::argument, "`rows` lists position {}, but the cache has {}; use -1 for none",
           listed_rows[i], keys.positions);
    }
  }

  const RowKernels* row_kernels = nullptr;
  Activations mode = Activations::f32;
  bool allows_words = false;  // which then take the place of the mode; see word_plan.hpp
  std::int64_t sequences = 0;
  std::int64_t tokens = 0;
  std::int64_t heads = 0;
  std::int64_t cache_heads = 0;
  std::int64_t positions = 0;
  CacheView keys;
  CacheView values;
  const float* q = nullptr;
  QueryStrides q_strides;
  float* y = nullptr;

  float scale = 0;
  float softcap = 0;
  bool causal = false;
  std::int64_t window = 0;
  const std::int32_t* lengths = nullptr;
  const std::int32_t* listed_rows = nullptr;
  const std::byte* mask = nullptr;
  FloatType mask_type = FloatType::f32;
  QueryStrides mask_strides;
  const float* mask_factors = nullptr;
  const float* alibi = nullptr;
  const float* sinks = nullptr;
};

// Some rows of some heads of one sequence, against a band of positions.
struct AttentionBlock {
  std::int64_t sequence;
  std::int64_t band;
  Range cache_heads;
  Range rows;
  Range positions;  // it starts with a tile
};

}  // namespace qj
