#pragma once

#include <cstdint>
#include <functional>

#include "formats/layout/matrix.hpp"

namespace qj {

// Copies `from` into weights of the same format and shape, in any order.
void repack(const Matrix& from, const Geometry& to, std::uint8_t* data);

// Fills weights whose rows come from `produce`, which writes row-major bytes (the header, then
// whole units) into a zeroed buffer with kCellSlack bytes to spare.
using RowProducer = std::function<void(std::uint64_t row, std::uint8_t* bytes)>;
void pack_rows(const RowProducer& produce, const Geometry& to, std::uint8_t* data);

}  // namespace qj
