#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "formats/quantize/fitter.hpp"
#include "formats/quantize/method.hpp"
#include "formats/quantize/row_search.hpp"

namespace qj {

// How much the error of each value counts.
struct Weighing {
  std::vector<float> by_input;  // empty if all count alike
  bool favours_large = false;
};

// Fits a line to each segment of a row, chooses the factors from the outside in to come near those
// lines, and rounds the weights under what was chosen. That serves the usual formats; a method with
// a search plan goes to a RowSearch.
class RowQuantizer {
 public:
  RowQuantizer(const Format& format, const Method& method, std::size_t in, Effort effort,
               Weighing weighing = {});

  // `bytes` is as for a RowProducer.
  void quantize(std::span<const float> values, std::uint8_t* bytes);

 private:
  struct Segment {
    Fit wanted;
    Line chosen;  // the products of the factors so far
  };
  using Part = float Line::*;

  void favour_large_values();
  void quantize_quickly(std::uint8_t* bytes);
  double squared_error() const;  // of the last row
  void take_rival_if_better(std::span<const float> values, std::uint8_t* bytes);

  void choose_factors(std::uint8_t* bytes);
  void choose_outer(const Term& term, Part part, std::uint8_t* bytes);
  Level cover(const Factor& factor, Part part, std::span<const Segment> segments) const;
  void choose_inner(std::uint8_t* bytes);
  std::array<Level, 2> best_inner(const Segment& segment, Fitter::Run values);

  Fitter::Run run_of(std::size_t segment) const;

  std::size_t weights_in(std::uint64_t span) const { return std::min(span, stored_.size()); }

  const Format& format_;
  const Method& method_;
  std::vector<float> stored_;  // the row, after the inverse of the transform
  Weighing weighing_;
  std::vector<float> importance_;  // for that row; empty if all count alike
  std::size_t segment_length_;
  Fitter fitter_;
  std::vector<Segment> segments_;
  std::vector<std::uint32_t> codes_;
  std::optional<RowSearch> search_;
  std::unique_ptr<RowQuantizer> rival_;
};

}  // namespace qj
