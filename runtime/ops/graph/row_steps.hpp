// The light steps of qj_op. Their views have been checked, and repeat along every axis but the
// first as far as the result needs.
#pragma once

#include <functional>

#include "runtime/ops/graph/graph.hpp"

namespace qj {

void add_copy(Graph& graph, const View& y, const View& x);
// x itself if it is dense along so many axes, or else a copy that is.
View dense_along(Graph& graph, int axes, const View& x);

void add_arithmetic(Graph& graph, Arithmetic how, const View& y, View x, View z);
void add_function(Graph& graph, const Function& function, const View& y, const View& x);
void add_normalization(Graph& graph, Normalization how, float a, const View& y, const View& x);
void add_sum(Graph& graph, const View& y, const View& x);
void add_top_k(Graph& graph, const View& y, const View& x);
void add_rotation(Graph& graph, bool by_halves, const View& y, const View& x, const View& cosines,
                  const View& sines);

// `numbers` has rows of one value, which counts along axis 1 of the table.
void add_gather(Graph& graph, const View& y, const View& table, const View& numbers);
void add_look_up(Graph& graph, const View& y, const Weights& table, const View& numbers);
// Without an `encode`, rows are copied.
using Encode = std::function<void(std::span<const float> values, std::uint8_t* row)>;
void add_scatter(Graph& graph, const View& table, const View& x, const View& numbers,
                 const Encode& encode);

}  // namespace qj
