// What the tests of graphs share.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <quantjit/graph.hpp>
#include <random>

#include "support/helpers.hpp"

namespace test {

using quantjit::Graph;
using quantjit::tensor;
using Doubles = std::vector<double>;
using Numbers = std::vector<std::int32_t>;
using Sizes = std::array<std::uint64_t, 4>;

// As a host with `nth` threads would run it, but one call after another, in any order.
inline void run_in_stages(Graph& graph, std::uint64_t nth) {
  const qj_graph_info info = graph.finish();
  Bytes workspace(info.workspace_size + 1, std::byte{0xFF});
  std::vector<std::uint64_t> order(nth);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(nth + info.stages);
  for (std::uint64_t stage = 0; stage < info.stages; ++stage) {
    std::ranges::shuffle(order, random);
    for (const std::uint64_t ith : order)
      graph.compute(std::span(workspace).subspan(1), stage, ith, nth);
  }
}

template <class Call>
void run_alone(const Context& context, const Call& call, std::uint64_t nth = 1) {
  Graph graph(context);
  graph.add(call);
  run_in_stages(graph, nth);
}

enum class Spacing { dense, padded, transposed };
inline constexpr std::array kSpacings = {Spacing::dense, Spacing::padded, Spacing::transposed};

// Floats of four axes, the fastest first. An axis of one is repeated.
class Grid {
 public:
  explicit Grid(const Sizes& sizes, unsigned seed = 1, Spacing spacing = Spacing::dense)
      : sizes(sizes) {
    std::uint64_t step = 1;
    for (int i = 0; i < 4; ++i) {
      const int axis = spacing == Spacing::transposed ? 3 - i : i;
      steps_[axis] = step;
      step = step * sizes[axis] + (spacing == Spacing::padded ? 3 : 0);
    }
    values = gaussian(step, seed);
  }

  float& operator()(std::uint64_t i, std::uint64_t j, std::uint64_t k = 0, std::uint64_t l = 0) {
    return values[i % sizes[0] * steps_[0] + j % sizes[1] * steps_[1] + k % sizes[2] * steps_[2] +
                  l % sizes[3] * steps_[3]];
  }
  qj_tensor all() const {
    return {values.data(),
            4,
            {sizes[0], sizes[1], sizes[2], sizes[3]},
            QJ_ELEMENT_F32,
            {4 * steps_[0], 4 * steps_[1], 4 * steps_[2], 4 * steps_[3]}};
  }

  Sizes sizes;
  Floats values;

 private:
  Sizes steps_;
};

// So many entries of one axis.
inline qj_tensor part_of(qj_tensor whole, int axis, std::uint64_t first, std::uint64_t count) {
  whole.data = static_cast<const std::byte*>(whole.data) + first * whole.strides[axis];
  whole.counts[axis] = count;
  return whole;
}

}  // namespace test
