#pragma once

#include <span>
#include <string>
#include <vector>

namespace test {

// The nearest row to `row` that a slow search finds among those a descriptor of scalar codes can
// hold. It knows only what `value` evaluates to, and nothing of scales, offsets or the quantizer.
std::vector<float> slow_round_trip(const std::string& descriptor, std::span<const float> row,
                                   unsigned seed);

}  // namespace test
