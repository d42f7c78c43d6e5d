// Between the bytes of a block or a row header and the codes of one field, a code for each entry.
#pragma once

#include <cstdint>
#include <span>

#include "formats/descriptor/format.hpp"

namespace qj {

// These throw, and change nothing, unless the sizes and codes suit the field.
void unpack_codes(const Format& format, const Field& field, std::span<const std::uint8_t> bytes,
                  std::span<std::uint32_t> codes);
void pack_codes(const Format& format, const Field& field, std::span<const std::uint32_t> codes,
                std::span<std::uint8_t> bytes);

void check_code(const Field& field, std::uint32_t code);

}  // namespace qj
