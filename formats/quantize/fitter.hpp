#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "formats/quantize/method.hpp"

namespace qj {

// value = scale * level + offset
struct Line {
  float scale = 0;
  float offset = 0;
};

struct Fit {
  Line line;
  float mean_level = 0;

  // The offset that keeps the values at the same levels on average, under another scale.
  double offset_for(double scale) const { return line.offset + (line.scale - scale) * mean_level; }
};

// A cache is written while a model runs, so it gets one trial of each scale in place of a search.
enum class Effort { full, single_trial };

// Rounds runs of `length` values to levels, and seeks the line that loses least.
class Fitter {
 public:
  struct Run {
    const float* values;
    const float* importance;  // null if all matter alike
  };

  Fitter(const Levels& levels, std::size_t length, Effort effort = Effort::full);

  // The line of least scale that clips no value.
  Fit cover(const float* values, Interval scales, Interval offsets) const;
  Fit fit(Run run, Interval scales, Interval offsets) const;
  double squared_error(Run run, Line line) const;
  void encode(const float* values, Line line, std::uint32_t* codes);

 private:
  struct Trial {
    Fit fit;
    double squared_error;
  };

  Fit fit_weighted(Run run, const Fit& covering, Interval scales, Interval offsets) const;
  Trial refine(Run run, Line line, Interval scales, Interval offsets) const;

  const Levels& levels_;
  std::size_t length_;
  Effort effort_;
  float relative_gap_;            // between the two outermost levels
  std::vector<float> positions_;  // in units of levels
};

}  // namespace qj
