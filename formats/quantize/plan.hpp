// In which order a method's factors are chosen, and with how much effort.
#pragma once

#include "formats/quantize/method.hpp"

namespace qj {

// Of a segment's fits, the most that a factor guesses from.
inline constexpr int kGuessedFits = 3;

// Completes a method that has its levels and factors. Refuses one whose search could take too long.
void plan(const Format& format, Method& method);

Effort effort_for(const Method& method, bool weighs_inputs, bool favours_large);
// A cache is written while a model runs, so it gets a single trial wherever that will do.
Effort effort_for_cache(const Method& method);

Scan scan_of(const Factor& factor, const Effort& effort, bool is_trial);

}  // namespace qj
