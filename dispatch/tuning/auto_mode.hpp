// The mode `auto`: the fastest arithmetic under which a model diverges from its float original at
// most 3% more than under ggml's.
#pragma once

#include <cstdint>
#include <optional>

#include "formats/descriptor/format.hpp"
#include "jit/target.hpp"

namespace qj {

// `rows` of x meet each matrix. Any other mode stands for itself.
Activations resolve_mode(Activations wanted, const Format& format, Isa isa, std::uint64_t rows);
// The mode in which AMX's tiles would serve instead, if they can.
std::optional<Activations> amx_mode(Activations wanted, const Format& format, Isa isa);

}  // namespace qj
