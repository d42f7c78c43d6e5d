#pragma once

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <span>
#include <vector>

#include "formats/quantize/fitter.hpp"
#include "formats/quantize/method.hpp"

namespace qj {

// How much the error of each value counts.
struct Weighing {
  std::span<const float> by_input;  // empty if all count alike
  bool favours_large = false;
};

// Fits lines to each segment of a row, then chooses the factors from the outside in. A factor
// guesses levels from those lines, and scans as many more as the effort allows. Where it has more
// than one, it judges each by the error that remains when the later factors make their own trials.
class RowQuantizer {
 public:
  RowQuantizer(const Format& format, const Method& method, std::size_t in, const Effort& effort,
               Weighing weighing,
               std::pmr::memory_resource* memory = std::pmr::new_delete_resource());

  // `bytes` is as for a RowProducer.
  void quantize(std::span<const float> values, std::uint8_t* bytes);

 private:
  class Choice;

  // The weights that one entry of a factor holds for, and what the factors before it have made.
  // Past the last factor, that is all that those weights need.
  struct Run {
    std::size_t factor;
    std::size_t first;
    std::size_t count;
    Line line;
    std::uint32_t variant;
  };
  struct VariantFit : Fit {
    std::uint32_t variant;
  };

  void favour_large_values();
  template <class Action>
  void for_each_part(const Run& run, Action action) const;
  Run inside(const Run& run, Level level) const;
  void settle(const Run& run, std::optional<Level> known);
  double try_out(const Run& run);

  void fit_segments(const Run& run, Starts starts);
  std::span<VariantFit> fits_at(const Factor& factor, std::size_t first);
  Fitter fitter(std::size_t first, std::size_t count, std::uint32_t variant) const;

  const Format& format_;
  const Method& method_;
  Effort effort_;
  Weighing weighing_;
  std::size_t segment_;
  std::size_t fits_per_segment_;
  int pass_ = 0;
  Level last_tried_;                    // what the latest trial took
  std::pmr::vector<float> stored_;      // the row, after the inverse of the transform
  std::pmr::vector<float> importance_;  // for that row; empty if all count alike
  // By segment, the least error first: with both terms open, then with one settled.
  std::pmr::vector<VariantFit> fits_;
  std::pmr::vector<std::pmr::vector<Level>> taken_;  // by factor, then run
  std::pmr::vector<std::pmr::vector<float>> tried_;  // by factor, for its present run
  std::pmr::vector<std::uint32_t> codes_;
};

}  // namespace qj
