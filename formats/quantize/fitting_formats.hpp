#pragma once

#include <cstdint>

#include "formats/descriptor/format.hpp"

namespace qj {

// Throws if `in` ends inside a block, naming formats of a similar size to quantize to instead.
void require_whole_blocks(const Format& format, std::uint64_t out, std::uint64_t in);

}  // namespace qj
