#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "formats/quantize/method.hpp"

namespace qj {

// value = scale * level + offset, with a level of that variant.
struct Setting {
  double scale = 0;
  double offset = 0;
  std::uint32_t variant = 0;
};

struct RatedSetting {
  Setting setting;
  double error = 0;
};

// Measures what the segments of a row lose under a setting, and finds settings that lose little.
// Unlike the Fitter it assumes nothing about the levels, and keeps more than the best.
class Surveyor {
 public:
  Surveyor(const Method& method, std::size_t in);

  void load(std::span<const float> row);
  // `by_input` is empty, or has the importance of each value.
  void weigh(std::span<const float> by_input);
  Interval range(std::size_t first, std::size_t end) const;  // of the values in these segments

  double error(std::size_t segment, const Setting& setting) const;
  void encode(std::size_t segment, const Setting& setting, std::uint32_t* codes);
  // The best settings of each sign and variant that `dial` and those after it might make of
  // `chosen`, if their levels had no gaps. The least error comes first.
  void survey(std::size_t segment, const Dial& dial, const Setting& chosen, SurveyEffort effort,
              std::vector<RatedSetting>& fits);

 private:
  // The values are kept in units of the largest, so that no square overflows or vanishes.
  struct Segment {
    double unit;
    double least;
    double most;
    double importance;  // in all
  };
  struct Line;
  struct Sums;

  void seed_scales(std::size_t segment, Freedom freedom, Setting from, double sign,
                   SurveyEffort effort);
  void seed_offsets(std::size_t segment, Setting from, SurveyEffort effort);
  void seed_lines(std::size_t segment, std::uint32_t variant, double sign, SurveyEffort effort);
  void replace_unreachable(std::size_t segment, std::uint32_t variant, double sign);
  void keep_best(std::size_t segment, Freedom freedom, int count, std::vector<RatedSetting>& fits);

  RatedSetting refine(std::size_t segment, Freedom freedom, const Setting& setting);
  template <bool kMissesOnly>
  Sums sum_up(std::size_t segment, const Setting& setting) const;

  const std::vector<Levels>& variants_;
  std::span<const float> by_place_;  // in a transform's group
  std::size_t length_;
  std::size_t padded_length_;  // to whole vectors, with values of no importance
  std::vector<Segment> segments_;
  std::vector<float> values_;
  std::vector<float> importance_;
  std::vector<float> positions_;
  std::vector<RatedSetting> trials_;
  Interval offsets_;  // that the present survey can reach
};

}  // namespace qj
