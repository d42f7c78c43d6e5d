#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "formats/quantize/method.hpp"
#include "formats/quantize/surveyor.hpp"

namespace qj {

// Sets the dials of a search plan from the outside in. Each tries many levels, and judges a level
// by the error that remains when the later dials take the best of a few guesses.
class RowSearch {
 public:
  RowSearch(const Method& method, std::size_t in);

  // `stored` is the row after the inverse of the transform. `importance` is empty for every row, or
  // weighs the error of each value. `bytes` is as for a RowProducer.
  void quantize(std::span<const float> stored, std::span<const float> importance,
                std::uint8_t* bytes);
  double squared_error() const;  // of the last row

 private:
  // One entry of a dial: the segments that it holds for, and what the dials before it have made.
  struct Run {
    std::size_t dial;
    std::size_t first;
    std::size_t end;
    Setting chosen;
  };
  struct Trial {
    Level level;
    double error;

    float value() const { return level.value; }
  };
  // The levels that one dial has tried for its present run, in ascending order.
  struct Trials {
    std::vector<Trial> all;
    Trial best;
    std::vector<Trial> leaders;
  };

  void settle(const Run& run);
  double try_out(const Run& run);
  const Trial& search(const Run& run, SurveyEffort survey, int most_fits, ScanEffort effort);
  template <class Action>
  void for_each_inner(const Run& run, Level level, Action action);

  void try_level(const Run& run, Level level);
  void try_nearest(const Run& run, double value);
  void try_around(const Run& run, double value);
  void try_guesses(const Run& run, int most_fits);
  void scan_scales(const Run& run, ScanEffort effort);
  void scan_offsets(const Run& run, ScanEffort effort);
  void scan_magnitudes(const Run& run, double reaching, double down, double up, ScanEffort effort);
  void zoom(const Run& run, ScanEffort effort);

  const std::vector<RatedSetting>& fits(const Run& run, std::size_t segment) const;
  bool is_open(const Run& run, const Setting& fit) const;
  double wanted_product(const Run& run, const Setting& fit) const;
  double wanted_by_all(const Run& run, double sign, double scale_sign) const;
  double wanted_by_offsets(const Run& run) const;
  std::size_t segments_in(const Dial& dial) const;

  const Method& method_;
  const std::vector<Dial>& dials_;
  std::size_t segment_length_;
  std::size_t segment_count_;
  Surveyor surveyor_;
  // By segment: for a free line, and for one of which the scale or the offset is settled.
  std::array<std::vector<std::vector<RatedSetting>>, 2> fits_;
  std::vector<Trials> trials_;             // by dial
  std::vector<std::vector<Level>> taken_;  // by dial, then run
  std::vector<Setting> settled_;           // by segment
  std::vector<std::uint32_t> codes_;
  int round_ = 0;
};

}  // namespace qj
