// Groups of nodes that are one step of the library. Steps on rows need none, as it fuses those
// itself.
#pragma once

#include <functional>

#include "graph/builder.hpp"

namespace quantjit::llama {

struct Fusion {
  std::vector<int> members;   // in the graph's order
  std::vector<int> vanished;  // those whose results are not written, or not all of them
  int anchor;                 // the member in whose place it runs
  std::function<void(Builder&)> add;

  // Whether its members may all run at the anchor, in spite of the nodes between them.
  bool is_safe(const Flow& flow) const;
};

// Each lies within one piece, and no two share a node.
std::vector<Fusion> find_fusions(const Flow& flow);

}  // namespace quantjit::llama
