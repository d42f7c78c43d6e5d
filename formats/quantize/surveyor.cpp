#include "formats/quantize/surveyor.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "formats/arithmetic.hpp"
#include "formats/quantize/lanes.hpp"

namespace qj {
namespace {

// Point i of a sequence that covers [0, 1), and with the other axis a square, evenly at any length.
double scattered(int i, int axis) {
  const double position = 0.5 + i * (axis == 0 ? 0.7548776662 : 0.5698402910);
  return position - static_cast<int>(position);
}

// Point i of `count` that are evenly spaced from 0 to 1.
double spaced(int i, int count) { return (i + 0.5) / count; }

double level_at(const Levels& levels, double share) {
  return levels.at(static_cast<std::int64_t>(share * static_cast<double>(levels.count()))).value;
}

}  // namespace

// Weighted by importance. A `part` is scale * level, and a `miss` what the value has beyond the
// line.
struct Surveyor::Sums {
  double part;
  double miss;
  double part_part;
  double part_miss;
  double miss_miss;
};

Surveyor::Surveyor(const Method& method, std::size_t in)
    : variants_(method.variants),
      by_place_(method.search->importance),
      length_(std::min(method.segment(), in)),
      padded_length_(round_up(length_, lanes::kCount)),
      segments_(in / length_),
      values_(segments_.size() * padded_length_),
      importance_(values_.size()),
      positions_(length_) {
  weigh({});
}

void Surveyor::weigh(std::span<const float> by_input) {
  for (Segment& segment : segments_) segment.importance = 0;
  for (std::size_t i = 0; i < segments_.size() * length_; ++i) {
    const float importance = (by_place_.empty() ? 1 : by_place_[i % by_place_.size()]) *
                             (by_input.empty() ? 1 : by_input[i]);
    importance_[i / length_ * padded_length_ + i % length_] = importance;
    segments_[i / length_].importance += importance;
  }
}

void Surveyor::load(std::span<const float> row) {
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    Segment& segment = segments_[i];
    const std::span values = row.subspan(i * length_, length_);
    const auto [least, most] = std::ranges::minmax(values);
    segment.least = least;
    segment.most = most;
    segment.unit = least == 0 && most == 0 ? 1 : std::max(-least, most);
    std::ranges::transform(values, &values_[i * padded_length_],
                           [&](float value) { return value / segment.unit; });
  }
}

Interval Surveyor::range(std::size_t first, std::size_t end) const {
  Interval all{INFINITY, -INFINITY};
  for (const Segment& segment : std::span(segments_).subspan(first, end - first)) {
    all = all.including({segment.least, segment.most});
  }
  return all;
}

// A setting in the units of a segment.
struct Surveyor::Line {
  Line(const Setting& setting, double unit)
      : scale(static_cast<float>(setting.scale / unit)),
        offset(static_cast<float>(setting.offset / unit)),
        // Under a scale of zero any code would do; take the one nearest to zero.
        inverse(static_cast<float>(
            setting.scale == 0 ? 0 : Interval{-FLT_MAX, FLT_MAX}.clamp(unit / setting.scale))) {}

  template <class Values>
  Values position(Values values) const {
    return (values - offset) * inverse;
  }

  float scale;
  float offset;
  float inverse;
};

template <bool kMissesOnly>
Surveyor::Sums Surveyor::sum_up(std::size_t segment, const Setting& setting) const {
  const Line line(setting, segments_[segment].unit);
  const std::size_t first = segment * padded_length_;
  return variants_[setting.variant].with_ladder([&](const auto& ladder) {
    lanes::Floats parts{}, misses{}, part_part{}, part_miss{}, miss_miss{};
    for (std::size_t i = first; i < first + padded_length_; i += lanes::kCount) {
      const lanes::Floats importance = lanes::load(&importance_[i]);
      const lanes::Floats values = lanes::load(&values_[i]);
      const lanes::Floats part = ladder.round(line.position(values)) * line.scale;
      // In the order of decoding, so that a huge offset costs the digits that it costs there.
      const lanes::Floats miss = values - (part + line.offset);
      miss_miss += importance * miss * miss;
      if constexpr (kMissesOnly) continue;
      parts += importance * part;
      misses += importance * miss;
      part_part += importance * part * part;
      part_miss += importance * part * miss;
    }
    using lanes::total;
    return Sums{total(parts), total(misses), total(part_part), total(part_miss), total(miss_miss)};
  });
}

double Surveyor::error(std::size_t segment, const Setting& setting) const {
  const Segment& facts = segments_[segment];
  const double error = sum_up<true>(segment, setting).miss_miss;
  if (!std::isfinite(error)) return INFINITY;
  return error * facts.unit * facts.unit;
}

void Surveyor::encode(std::size_t segment, const Setting& setting, std::uint32_t* codes) {
  const Line line(setting, segments_[segment].unit);
  std::ranges::transform(std::span(&values_[segment * padded_length_], length_), positions_.begin(),
                         [&](float value) { return line.position(value); });
  variants_[setting.variant].encode(positions_, codes);
}

// Rounds by `setting`, then moves it to the least squares for those levels.
RatedSetting Surveyor::refine(std::size_t segment, Freedom freedom, const Setting& setting) {
  const Sums sums = sum_up<false>(segment, setting);
  const double unit = segments_[segment].unit;
  const double count = segments_[segment].importance;

  // miss = stretch * part + shift
  double stretch = 0;
  double shift = 0;
  if (freedom == Freedom::scale || freedom == Freedom::common_scale) {
    const double tied = freedom == Freedom::scale ? 0 : setting.offset / unit;
    const double size = sums.part_part + tied * (2 * sums.part + tied * count);
    if (size > 0) stretch = (sums.part_miss + tied * sums.miss) / size;
    shift = stretch * tied;
  } else if (count > 0) {
    const double variance = count * sums.part_part - sums.part * sums.part;
    if (freedom == Freedom::scale_and_offset && variance > 1e-5 * count * sums.part_part) {
      stretch = (count * sums.part_miss - sums.part * sums.miss) / variance;
    }
    shift = (sums.miss - stretch * sums.part) / count;
    const double wanted = setting.offset + shift * unit;
    if (offsets_.clamp(wanted) != wanted) {
      shift = (offsets_.clamp(wanted) - setting.offset) / unit;
      if (stretch != 0) stretch = (sums.part_miss - shift * sums.part) / sums.part_part;
    }
  }
  const double remaining = sums.miss_miss +
                           stretch * (stretch * sums.part_part - 2 * sums.part_miss) +
                           shift * (shift * count + 2 * (stretch * sums.part - sums.miss));
  if (!std::isfinite(remaining)) return {setting, INFINITY};
  return {{setting.scale * (1 + stretch), setting.offset + shift * unit, setting.variant},
          std::max(remaining, 0.0) * unit * unit};
}

void Surveyor::survey(std::size_t segment, const Dial& dial, const Setting& chosen,
                      SurveyEffort effort, std::vector<RatedSetting>& fits) {
  fits.clear();
  offsets_ = dial.open_offsets * Interval{chosen.offset, chosen.offset};
  for (std::uint32_t variant = 0; variant < variants_.size(); ++variant) {
    if ((variant & dial.settled_variant_bits) != chosen.variant) continue;
    const Setting from{chosen.scale, chosen.offset, variant};
    for (const double turn : {1, -1}) {
      if (!dial.open_scales.has_sign_of(turn)) continue;
      const double sign = chosen.scale < 0 ? -turn : turn;
      trials_.clear();
      if (dial.freedom == Freedom::offset) {
        seed_offsets(segment, from, effort);
      } else if (dial.freedom == Freedom::scale_and_offset) {
        seed_lines(segment, variant, sign, effort);
        replace_unreachable(segment, variant, sign);
      } else {
        seed_scales(segment, dial.freedom, from, sign, effort);
      }
      keep_best(segment, dial.freedom, effort.kept, fits);
    }
  }
  std::ranges::sort(fits, {}, &RatedSetting::error);
}

void Surveyor::keep_best(std::size_t segment, Freedom freedom, int count,
                         std::vector<RatedSetting>& fits) {
  for (RatedSetting& trial : trials_) trial = refine(segment, freedom, trial.setting);
  for (int kept = 0; kept < count && !trials_.empty(); ++kept) {
    RatedSetting best = *std::ranges::min_element(trials_, {}, &RatedSetting::error);
    // Trials that rounded alike have ended alike.
    std::erase_if(
        trials_, [&](const RatedSetting& trial) { return trial.error <= best.error * (1 + 1e-4); });
    for (int step = 0; step < 2; ++step) {
      const RatedSetting again = refine(segment, freedom, best.setting);
      if (!(again.error < best.error * (1 - 1e-4))) break;
      best = again;
    }
    fits.push_back(best);
  }
}

void Surveyor::seed_scales(std::size_t segment, Freedom freedom, Setting from, double sign,
                           SurveyEffort effort) {
  const Levels& levels = variants_[from.variant];
  const bool is_common = freedom == Freedom::common_scale;
  const double added = is_common && from.scale != 0 ? from.offset / from.scale : 0;
  const double offset = is_common ? 0 : from.offset;
  const auto add = [&](double magnitude) {
    const double scale = sign * magnitude;
    trials_.push_back({{scale, offset + scale * added, from.variant}});
  };
  const double lowest = levels.lowest() + added;
  const double highest = levels.highest() + added;
  const double outermost = std::max(-lowest, highest);
  const auto [below, above] = std::minmax(
      {sign * (segments_[segment].least - offset), sign * (segments_[segment].most - offset)});
  if (!(outermost > 0)) return add(0);

  const double reaching = std::max(-below, above) / outermost;
  const double covering =
      std::clamp(std::max(highest > 0 ? above / highest : 0, lowest < 0 ? below / lowest : 0),
                 reaching, 2.5 * reaching);
  // The trials put the outermost value up to a gap inside or outside the outermost level.
  const double gap = std::min(levels.outer_gap() / outermost, 0.5);
  const double width = gap * std::max(2.0, 0.25 * effort.near * (gap < 0.1 ? 1 : 0.4));
  for (int i = 0; i < effort.near; ++i) {
    add(covering * (1 - std::min(gap, 0.4) + width * spaced(i, effort.near)));
  }
  // Clipping pays in long segments, and using only the inner levels if those lie closer.
  const int larger = effort.far > 4 ? effort.far * 2 / 3 : 0;
  const double most = std::clamp<double>(is_common ? outermost : levels.spread(), 4, 1024);
  for (int i = 0; i < larger; ++i) add(reaching * std::pow(most, spaced(i, larger)));
  for (int i = larger; i < effort.far; ++i) {
    const double share = spaced(i - larger, effort.far - larger);
    add(reaching / (1 + 4 * share * share));
  }
}

// Lines whose offset no code gives make way for lines under the nearest offset that one does.
void Surveyor::replace_unreachable(std::size_t segment, std::uint32_t variant, double sign) {
  double sum = 0;
  const auto count = static_cast<int>(std::erase_if(trials_, [&](const RatedSetting& trial) {
    const double reached = offsets_.clamp(trial.setting.offset);
    if (reached == trial.setting.offset) return false;
    sum += reached;
    return true;
  }));
  if (count == 0) return;
  seed_scales(segment, Freedom::scale, {0, sum / count, variant}, sign,
              {count - count / 3, count / 3});
}

void Surveyor::seed_offsets(std::size_t segment, Setting from, SurveyEffort effort) {
  const Levels& levels = variants_[from.variant];
  const Segment& values = segments_[segment];
  const auto align = [&](double value, double level) {
    trials_.push_back({{from.scale, offsets_.clamp(value - from.scale * level), from.variant}});
  };
  const double middle_level = (double{levels.lowest()} + levels.highest()) / 2;
  const double width = levels.outer_gap() * std::max(2.0, effort.near / 8.0);
  for (int i = 0; i < effort.near; ++i) {
    align((values.least + values.most) / 2, middle_level + width * (spaced(i, effort.near) - 0.5));
  }
  for (int i = 0; i < effort.far; ++i) {
    align(std::lerp(values.least, values.most, scattered(i, 0)),
          level_at(levels, spaced(i, effort.far)));
  }
}

void Surveyor::seed_lines(std::size_t segment, std::uint32_t variant, double sign,
                          SurveyEffort effort) {
  const Levels& levels = variants_[variant];
  const Segment& values = segments_[segment];
  // Puts the ends of the values at these places among the levels.
  const auto stretch_over = [&](double low, double high) {
    if (!(low < high)) return;
    const double scale = sign * (values.most - values.least) / (high - low);
    trials_.push_back({{scale, values.least - scale * (sign < 0 ? high : low), variant}});
  };
  const double lowest = levels.lowest();
  const double highest = levels.highest();
  const double gap = std::min<double>(levels.outer_gap(), (highest - lowest) / 2);
  const double width = gap * std::max(1.5, effort.near / 16.0);
  for (int i = 0; i < effort.near; ++i) {
    stretch_over(lowest - gap + width * scattered(i, 0), highest + gap - width * scattered(i, 1));
  }
  const int inside = effort.far > 4 ? effort.far * 3 / 4 : 0;
  for (int i = 0; i < inside; ++i) {
    const auto [low, high] =
        std::minmax({level_at(levels, scattered(i, 0)), level_at(levels, scattered(i, 1))});
    stretch_over(low, high);
  }
  for (int i = inside; i < effort.far; ++i) {
    const double beyond = (highest - lowest) * std::pow(spaced(i - inside, effort.far - inside), 2);
    stretch_over(lowest - beyond, highest + beyond);
  }
  if (values.least == values.most || trials_.empty())
    trials_.assign(1, {{0, values.least, variant}});
}

}  // namespace qj
