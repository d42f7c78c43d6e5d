// Turns the repeats of a program back into loops, since CPUs run code twice as fast while it fits
// their cache of decoded instructions.
//
// It compares the trips of a repeat, from their stores back to their loads. Where all trips do the
// same, at addresses that advance evenly, the loop does it once. Where they differ, as with oddly
// packed scales, the values are computed before the loop, into a table with a row for each trip.
#pragma once

#include "jit/ir/program.hpp"

namespace qj {

// A repeat stays unrolled if its trips' stores differ, or if its tables would be large.
Program roll_loops(Program program);

}  // namespace qj
