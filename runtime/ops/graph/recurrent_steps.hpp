// The recurrent layers of recurrent.h as heavy steps, with checked views.
#pragma once

#include "runtime/ops/graph/graph.hpp"

namespace qj {

struct RecurrentCall {
  enum Kind { delta_rule, scan, convolution };
  // A convolution's channels are one head. Its weights and bias, and a scan's rates, are dense.
  enum Array {
    kY,
    kAfter,
    kBefore,
    kRows,
    kX,
    kKeys,
    kQueries,
    kGates,
    kStrengths,
    kWeights,
    kBias,
    kArrays
  };

  Kind kind;
  std::int64_t width;                  // of a row of the state
  std::array<View, kArrays> arrays{};  // those that it lacks are empty
  bool heads_alternate = false;
  float scale = 1;
  bool has_silu = false;
};

void add_recurrence(Graph& graph, RecurrentCall call);

}  // namespace qj
