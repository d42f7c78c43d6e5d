// The mode `auto`: the fastest arithmetic under which a model diverges from its float original at
// most 3% more than under ggml's.
#pragma once

#include <cstdint>
#include <optional>

#include "formats/descriptor/format.hpp"
#include "jit/target.hpp"

namespace qj {

// What `auto` knows of a product.
struct ProductShape {
  std::uint64_t rows = 0;  // of x, that meet each matrix
  std::uint64_t out = 0;   // both are 0 if W's shape is unknown
  std::uint64_t in = 0;
};

// Any other mode stands for itself.
Activations resolve_mode(Activations wanted, const Format& format, Isa isa,
                         const ProductShape& shape);
// The mode in which AMX's tiles would serve instead, if they can.
std::optional<Activations> amx_mode(Activations wanted, const Format& format, Isa isa,
                                    std::uint64_t in = 0);

}  // namespace qj
