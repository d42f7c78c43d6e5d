// The arguments of the recurrent RowKernels. Each takes a block of one state through some tokens.
#pragma once

#include <cstdint>

namespace qj {

// A row for each token.
template <class Float>
struct TokenRows {
  Float* first = nullptr;
  std::int64_t step = 0;

  Float* operator[](std::int64_t token) const { return first + token * step; }
};

struct BlockOfState {
  const float* before;  // it may be `after`
  float* after;
  int rows;
  int width;
  std::int64_t tokens;
  TokenRows<const float> x;  // a value for each row, as in y
  TokenRows<float> y;
};

// For each token, each row s of the state, and its values of x and y:
//
//   delta rule   s *= exp(gate);  s += strength * (x - s . key) * key;  y = scale * s . query
//   scan         t = softplus(gate);  s = exp(t * rate) * s + t * x * key;  y = s . query
struct Recurrence : BlockOfState {
  static constexpr int kMostRows = 32;

  TokenRows<const float> keys;
  TokenRows<const float> queries;
  TokenRows<const float> gates;
  TokenRows<const float> strengths;
  const float* rates = nullptr;
  bool decays_by_column = false;  // the delta rule has a gate, and the scan a rate, for each column
  bool rows_are_heads = false;    // in a scan, each row has a gate and such rates of its own
  float scale = 1;
};

// A row of the state is one channel's latest values of x, the oldest first:
//
//   y = [silu](bias + weights . (row, x))
struct Convolution : BlockOfState {
  static constexpr int kMostRows = 128;

  const float* weights;  // width + 1 for each row
  const float* bias;     // null, or one for each row
  bool has_silu;
};

}  // namespace qj
