// How to search a method for which choosing each factor once, from the outside in, is not enough.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/quantize/interval.hpp"
#include "formats/quantize/levels.hpp"

namespace qj {

struct Method;

// The lines that the dials still open can give.
enum class Freedom {
  scale_and_offset,
  scale,         // under a fixed offset
  common_scale,  // of the level and the offset alike
  offset,
  none
};

// How many lines a survey tries for each variant and sign, and how many of them it keeps.
struct SurveyEffort {
  int near = 0;  // to the line that just covers the values
  int far = 0;
  int kept = 0;

  int passes() const { return near + far + 2 * kept + 2; }
};

// How many levels a dial tries beyond its guesses.
struct ScanEffort {
  int near = 0;  // to the best guess
  int far = 0;
  int zoom_rounds = 0;
  int zoom_places = 0;

  int trials() const { return near + far + 2 * zoom_rounds * zoom_places; }
};

// A factor or a selector: one choice for each run of `span` weights.
struct Dial {
  enum class Role { selector, offset, scale };

  Role role;
  Levels levels;
  std::uint64_t span;
  bool shared = false;  // see Factor
  // Where a selector's code lies in the number of a variant.
  int variant_shift = 0;
  std::uint32_t variant_bits = 0;

  // What the dials before it leave open.
  Freedom freedom = Freedom::none;
  bool needs_survey = false;  // since that has just changed
  Interval open_scales{1, 1};
  Interval open_offsets{1, 1};
  std::uint32_t settled_variant_bits = 0;

  // What the dials after it can multiply by.
  Interval later_scales{1, 1};
  Interval later_unshared_scales{1, 1};
  Interval later_offsets{1, 1};  // by the offset's own factors
  double later_spread = 1;       // within its term
  bool precedes_shared = false;
  bool is_last = true;           // of its term
  bool follows_one_fit = false;  // it is the last, and holds for one segment

  ScanEffort scan;
  ScanEffort trial_scan;  // under a dial that is only being tried

  // If not, the level that reaches far enough will do.
  bool guesses_both_sides() const {
    return levels.fineness() < 12 || (is_last && !levels.is_precise());
  }
};

// Of a segment's fits, those that are guessed from under a dial that is only being tried.
inline constexpr int kGuessedFits = 3;

struct SearchPlan {
  std::vector<Dial> dials;  // longest span first
  int rounds = 1;           // in a second, each dial also tries what it took in the first
  SurveyEffort survey;
  SurveyEffort trial_survey;  // under a dial that is only being tried
  // What an error costs at each place of a transform's group; empty if it costs the same
  // everywhere.
  std::vector<float> importance;
};

// Nothing for a method that needs no search. Refuses one whose search could take too long.
std::optional<SearchPlan> plan_search(const Format& format, const Method& method);

}  // namespace qj
