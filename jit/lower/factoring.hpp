// Takes what holds for many weights out of an exact dot product:
//
//   sum of (scale * code + offset) * x   becomes   scale * (sum of code * x) + offset * (sum of x)
//
// The steps after the sum are the descriptor's own, in its order. So where x is one-hot they round
// as the interpreter does, and give the weight exactly.
#pragma once

#include <optional>
#include <vector>

#include "formats/descriptor/format.hpp"

namespace qj {

struct Factoring {
  // The sum so far, with a node that holds for a whole run.
  struct Step {
    Node::Kind kind;
    int node;
    bool node_is_left;
  };

  std::vector<int> code;  // its factors: one of any value, and signs
  std::vector<Step> steps;
  int run = 0;  // in weights

  bool adds() const;
};

// With runs that divide `group`. Nothing if it would save no work, or could overflow.
std::optional<Factoring> find_factoring(const Format& format, int group);

}  // namespace qj
