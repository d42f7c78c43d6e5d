#pragma once

#include <string>

namespace test {

// A valid descriptor with random planes, strides, tables, scale levels, headers and transforms.
std::string random_descriptor(unsigned seed);
// One with a small block, narrow codes and mostly scalar fields, which a slow search can handle.
// The entries that weights share hold for at least four.
std::string small_random_descriptor(unsigned seed);

}  // namespace test
