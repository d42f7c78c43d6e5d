#include "formats/quantize/row_quantizer.hpp"

#include <algorithm>
#include <cmath>

#include "formats/layout/matrix.hpp"
#include "formats/quantize/codes.hpp"

namespace qj {
namespace {

// Where large values are favoured; one of the row's mean square gets 1 more.
constexpr double kImportanceOfZero = 2;

// Where a few inputs matter most, a stored scale some way from the best line may suit them better
// than its neighbours do.
constexpr std::array kStretches = {1.0F,  0.95F, 1.05F, 0.9F,  1.1F, 0.84F,
                                   1.17F, 1.25F, -0.9F, -1.0F, -1.1F};

// What `chosen` must be multiplied by to give `wanted`.
float missing_factor(double wanted, double chosen) {
  return chosen == 0 ? 0 : static_cast<float>(wanted / chosen);
}

// The one or two levels of an inner factor that are worth a trial. An absent factor is 1.
class Candidates {
 public:
  Candidates(const std::optional<Factor>& factor, double wanted, float chosen) {
    if (factor) levels_ = factor->levels.around(missing_factor(wanted, chosen));
  }

  // The neighbours of a precise float are too alike for a trial to gain anything.
  bool has_choice() const {
    return std::abs(levels_[0].value - levels_[1].value) > 0x1p-10F * std::abs(levels_[0].value);
  }
  const Level* begin() const { return levels_.data(); }
  const Level* end() const { return begin() + (has_choice() ? 2 : 1); }

 private:
  std::array<Level, 2> levels_{Level{1}, Level{1}};
};

}  // namespace

RowQuantizer::RowQuantizer(const Format& format, const Method& method, std::size_t in,
                           Effort effort, Weighing weighing)
    : format_(format),
      method_(method),
      stored_(in),
      weighing_(std::move(weighing)),
      importance_(weighing_.by_input),
      segment_length_(weights_in(method.segment())),
      fitter_(method.levels(), segment_length_, effort),
      segments_(in / segment_length_),
      codes_(std::max(in, 2 * segments_.size())) {
  if (method.search) search_.emplace(method, in);
  if (method.rival)
    rival_ = std::make_unique<RowQuantizer>(format, *method.rival, in, effort, weighing_);
}

Fitter::Run RowQuantizer::run_of(std::size_t segment) const {
  const std::size_t first = segment * segment_length_;
  return {&stored_[first], importance_.empty() ? nullptr : &importance_[first]};
}

void RowQuantizer::quantize(std::span<const float> values, std::uint8_t* bytes) {
  std::ranges::copy(values, stored_.begin());
  format_.transform.encode(stored_);
  if (weighing_.favours_large && method_.has_factors()) favour_large_values();
  search_ ? search_->quantize(stored_, importance_, bytes) : quantize_quickly(bytes);
  if (rival_) take_rival_if_better(values, bytes);
}

void RowQuantizer::favour_large_values() {
  double squares = 0;
  for (const double value : stored_) squares += value * value;
  const double mean_square = squares > 0 ? squares / static_cast<double>(stored_.size()) : 1;
  importance_.resize(stored_.size());
  for (std::size_t i = 0; i < stored_.size(); ++i) {
    const double value = stored_[i];
    importance_[i] = static_cast<float>(kImportanceOfZero + value * value / mean_square) *
                     (weighing_.by_input.empty() ? 1 : weighing_.by_input[i]);
  }
}

double RowQuantizer::squared_error() const {
  if (search_) return search_->squared_error();
  double sum = 0;
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    sum += fitter_.squared_error(run_of(i), segments_[i].chosen);
  }
  return sum;
}

void RowQuantizer::take_rival_if_better(std::span<const float> values, std::uint8_t* bytes) {
  std::vector<std::uint8_t> other(Geometry(format_, Order::row_major, 1, values.size()).size);
  rival_->quantize(values, other.data());
  if (!(rival_->squared_error() < squared_error())) return;
  std::uint32_t variant = method_.rival_variant;
  for (const Factor& selector : method_.selectors) {
    const std::span codes(codes_.data(), values.size() / weights_in(selector.span));
    std::ranges::fill(codes, variant);
    selector.levels.write(codes, other.data());
    variant >>= code_bits(format_, selector.levels.fields());
  }
  std::ranges::copy(other, bytes);
}

void RowQuantizer::quantize_quickly(std::uint8_t* bytes) {
  for (Segment& segment : segments_) {
    segment.chosen = {method_.scale.constant, method_.offset.constant};
  }
  if (method_.has_factors()) choose_factors(bytes);
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    fitter_.encode(&stored_[i * segment_length_], segments_[i].chosen,
                   &codes_[i * segment_length_]);
  }
  method_.levels().write(std::span(codes_).first(stored_.size()), bytes);
}

void RowQuantizer::choose_factors(std::uint8_t* bytes) {
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    segments_[i].wanted = fitter_.fit(run_of(i), method_.scale.bounds, method_.offset.bounds);
  }
  choose_outer(method_.scale, &Line::scale, bytes);
  choose_outer(method_.offset, &Line::offset, bytes);
  choose_inner(bytes);
}

void RowQuantizer::choose_outer(const Term& term, Part part, std::uint8_t* bytes) {
  for (const Factor& factor : term.outer) {
    const std::size_t run_length = weights_in(factor.span) / segment_length_;
    const std::span codes(codes_.data(), segments_.size() / run_length);
    for (std::size_t i = 0; i < codes.size(); ++i) {
      const std::span run(&segments_[i * run_length], run_length);
      const Level level = cover(factor, part, run);
      codes[i] = level.code;
      for (Segment& segment : run) segment.chosen.*part *= level.value;
    }
    factor.levels.write(codes, bytes);
  }
}

// The least level of an outer factor with which the factors inside it can reach every segment.
Level RowQuantizer::cover(const Factor& factor, Part part,
                          std::span<const Segment> segments) const {
  float needed = 0;
  for (const Segment& segment : segments) {
    const float own =
        missing_factor(segment.wanted.line.*part, segment.chosen.*part * factor.inner_reach);
    if (std::abs(own) > std::abs(needed)) needed = own;
  }
  const std::array<Level, 2> levels = factor.levels.around(needed);
  return levels[std::abs(levels[0].value) >= std::abs(needed) ? 0 : 1];
}

void RowQuantizer::choose_inner(std::uint8_t* bytes) {
  const std::span scale_codes(codes_.data(), segments_.size());
  const std::span offset_codes(codes_.data() + segments_.size(), segments_.size());
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    const auto [scale, offset] = best_inner(segments_[i], run_of(i));
    segments_[i].chosen.scale *= scale.value;
    segments_[i].chosen.offset *= offset.value;
    scale_codes[i] = scale.code;
    offset_codes[i] = offset.code;
  }
  if (const auto& factor = method_.scale.inner) {
    factor->levels.write(scale_codes, bytes);
  }
  if (const auto& factor = method_.offset.inner) {
    factor->levels.write(offset_codes, bytes);
  }
}

// The levels of the inner scale and offset, of those next to the wanted line, that lose least.
std::array<Level, 2> RowQuantizer::best_inner(const Segment& segment, Fitter::Run values) {
  const Fit& wanted = segment.wanted;
  const Line outer = segment.chosen;
  std::optional<double> least_error;
  std::array<Level, 2> best;
  const std::size_t stretches = weighing_.by_input.empty() ? 1 : kStretches.size();
  for (const float stretch : std::span(kStretches).first(stretches)) {
    const Candidates scales(method_.scale.inner, stretch * wanted.line.scale, outer.scale);
    for (const Level scale : scales) {
      const float whole_scale = outer.scale * scale.value;
      const Candidates offsets(method_.offset.inner, wanted.offset_for(whole_scale), outer.offset);
      for (const Level offset : offsets) {
        if (stretches == 1 && !scales.has_choice() && !offsets.has_choice()) return {scale, offset};
        const double error =
            fitter_.squared_error(values, {whole_scale, outer.offset * offset.value});
        if (least_error && !(error < *least_error)) continue;
        least_error = error;
        best = {scale, offset};
      }
    }
  }
  return best;
}

}  // namespace qj
