// Rounds a run of values to `scale * level + offset`, and seeks the line that loses least.
#pragma once

#include <cstdint>
#include <span>

#include "formats/quantize/interval.hpp"
#include "formats/quantize/levels.hpp"

namespace qj {

struct Line {
  double scale = 0;
  double offset = 0;
};

struct Bounds {
  Interval scales;
  Interval offsets;
};

struct Fit {
  Line line;
  double mean_level = 0;
  double error = 0;

  // The offset that keeps the values at the same levels on average, under another scale.
  double offset_for(double scale) const { return line.offset + (line.scale - scale) * mean_level; }
};

// The lines that a fit starts from. A near one puts the outermost value some gaps beyond the
// outermost level: its *overshoot*.
struct Starts {
  float first_overshoot = 0;
  float overshoot_step = 0;
  int rounds = 0;  // of four near lines; with none, a single line is tried
  int far = 0;     // lines from anywhere
};

struct Fitter {
  Fit fit(const Bounds& bounds, const Starts& starts) const;
  double squared_error(Line line) const;
  void encode(Line line, std::uint32_t* codes) const;

  const Levels& levels;
  std::span<const float> values;
  const float* importance;  // null if all values matter alike

 private:
  Fit cover(const Bounds& bounds) const;
  Fit fit_near(const Fit& covering, const Bounds& bounds, const Starts& starts) const;
  Line far_line(int index, const Fit& covering) const;
  Fit refine(Line line, const Bounds& bounds) const;
};

}  // namespace qj
