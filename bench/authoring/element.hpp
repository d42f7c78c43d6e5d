#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "io/settings.hpp"

namespace jitbench {

// Prints where the bits of element `i` of a row are; given the row's bytes in row-major order, also
// what they hold.
void print_element(const Format& format, std::uint64_t i, std::span<const std::byte> row = {});

}  // namespace jitbench
