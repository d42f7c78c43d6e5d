#pragma once

#include <string>

namespace test {

// A valid descriptor with random planes, strides, tables, scale levels, headers and transforms.
std::string random_descriptor(unsigned seed);

}  // namespace test
