// Finds where one fused multiply-add gives the value of two operations. That holds where the
// product is exact, so that leaving out its rounding changes nothing.
#pragma once

#include <optional>

#include "formats/descriptor/format.hpp"

namespace qj {

// fine * factor + addend, where only `fine` changes from weight to weight.
struct Fusion {
  int fine;
  int factor;
  int addend;
  bool addend_is_scaled;  // by `factor`
  bool negates;           // the addend
};

std::optional<Fusion> find_fusion(const Format& format, const Expression& nodes, int node);

// Whether a node of the value is made of so few integers and halves that no product in it rounds.
bool is_moderate(const Format& format, int node);

}  // namespace qj
