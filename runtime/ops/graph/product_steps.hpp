// Products and attention as steps. What prepares their input is a light step of its own.
#pragma once

#include "runtime/ops/attention/call.hpp"
#include "runtime/ops/graph/graph.hpp"

namespace qj {

void add_product(Graph& graph, const ProductCall& call);

// `arrays` are y, q, the keys, the values, the mask, lengths, rows, mask_factors, alibi and sinks.
void add_attention(Graph& graph, const AttentionCall& call, std::span<const Operand> arrays);

}  // namespace qj
