#pragma once

#include <cstdint>
#include <functional>

#include "formats/layout/matrix.hpp"
#include "formats/range.hpp"

namespace qj {

// Both fill `rows` of `to`, from a multiple of 16 on, so that threads can fill a matrix together.

// Copies from weights of the same format and shape, in any order.
void repack(const Matrix& from, const Geometry& to, Range rows, std::uint8_t* data);

// Takes the rows from `produce`, which writes row-major bytes (the header, then whole units) into a
// zeroed buffer with kCellSlack bytes to spare.
using RowProducer = std::function<void(std::uint64_t row, std::uint8_t* bytes)>;
void pack_rows(const RowProducer& produce, const Geometry& to, Range rows, std::uint8_t* data);

}  // namespace qj
