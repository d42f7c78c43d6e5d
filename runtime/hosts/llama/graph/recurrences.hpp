// GATED_DELTA_NET, SSM_SCAN and SSM_CONV, with the nodes that carry their states.
#pragma once

#include "graph/builder.hpp"

namespace quantjit::llama {

struct RecurrenceParts {
  static RecurrenceParts alone(const Tensor& op) { return {&op, &op}; }

  const Tensor* op;
  const Tensor* result;
  const Tensor* fetch =
      nullptr;  // the GET_ROWS of its first states, if it reads those where they lie
  // The CPY nodes that keep its last states, the latest first, if it writes those there itself. A
  // convolution has one for each state, and the others have one for all.
  std::vector<const Tensor*> stores;

  // For a convolution.
  const Tensor* window = nullptr;  // the CONCAT of its state and x, if it reads those two
  const Tensor* bias = nullptr;
  bool has_silu = false;
};

void add_recurrence(Builder& to, const RecurrenceParts& parts);

// Where the states begin in the result of a delta net or a scan, in floats.
std::int64_t states_start(std::string_view name, const Tensor& op);

}  // namespace quantjit::llama
