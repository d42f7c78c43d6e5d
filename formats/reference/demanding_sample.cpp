#include "formats/reference/demanding_sample.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>

#include "formats/arithmetic.hpp"
#include "formats/reference/interpreter.hpp"
#include "formats/reference/sample.hpp"

namespace qj {
namespace {

// How far the exponents of a row lie from the middle of their range. Between them, these tell every
// two bits of an exponent apart. Any eight in a row, as one vector has, reach both ends of f16.
constexpr std::array kExponentOffsets = {0,  -17, 2, -5, 14, -3, 33,  -9,
                                         -1, -34, 1, -2, 16, 4,  -65, 8};
// No part of a value may come nearer than this to the limits of binary32.
constexpr double kSafeMagnitude = 0x1p90;
// Of so many rows, one holds extreme codes and one a NaN, if the format has those.
constexpr int kPeriod = 4;
// Kernels compare e4m3 with this code, which is NaN; in ue4m3 it is zero.
constexpr std::uint32_t kSpecialCode = 0x7F;
constexpr std::size_t kMostNanPlaces = 32;
constexpr std::uint32_t kMostComputedTrials = 511;

// What a group of x rounds to. The last has the extremes of x = 16 * high + low.
struct ExtremeGroup {
  float first;
  float others;
};
constexpr std::array<ExtremeGroup, 3> kExtremeGroups = {{{127, 127}, {-127, -127}, {127, -120}}};

struct ExponentBits {
  int first;
  int width;
};

ExponentBits exponent_bits(const Field& field) {
  switch (field.type) {
    case FieldType::f16: return {10, 5};
    case FieldType::bf16: return {7, 8};
    case FieldType::f32: return {23, 8};
    case FieldType::e5m2: return {2, 5};
    case FieldType::power_of_two: return {0, field.width};
    default: return {3, 4};
  }
}

// A finite float. Its sign, its mantissa and the lowest bit of its exponent are those of `bits`.
std::uint32_t float_code(const Field& field, int exponent_offset, std::uint32_t bits) {
  const auto [first, width] = exponent_bits(field);
  const std::uint32_t exponent =
      std::clamp((1 << (width - 1)) + exponent_offset, 0, (1 << width) - 1);
  const std::uint32_t chosen = low_mask(width - 1) << (first + 1);
  const std::uint32_t code =
      (bits & low_mask(field.width) & ~chosen) | (exponent << first & chosen);
  return std::isfinite(field.decode(code, 0)) ? code : code - (1U << first);
}

double largest_value(const Field& field) {
  if (field.values.empty()) return std::ldexp(1.0, field.width);
  const auto [least, greatest] = std::ranges::minmax(field.values);
  return std::max(-least, greatest);
}

// `of_fields` holds the largest value of each field that is no float.
bool is_safe(const Format& format, std::vector<double> of_fields, int exponent_offset) {
  for (std::size_t id = 0; id < of_fields.size(); ++id) {
    if (const Field& field = format.fields[id]; field.is_float())
      of_fields[id] = std::abs(field.decode(float_code(field, exponent_offset, ~0U), 0));
  }
  std::vector<double> of_nodes;
  for (int index = 0; index < format.value.size(); ++index) {
    const auto [kind, left, right, constant] = format.value[index];
    const double magnitude = kind == Node::Kind::constant   ? std::abs(constant)
                             : kind == Node::Kind::field    ? of_fields[left]
                             : kind == Node::Kind::multiply ? of_nodes[left] * of_nodes[right]
                                                            : of_nodes[left] + of_nodes[right];
    if (magnitude > kSafeMagnitude || (magnitude != 0 && magnitude < 1 / kSafeMagnitude))
      return false;
    of_nodes.push_back(magnitude);
  }
  return true;
}

// A product of several floats leaves each of them less range. Where none is left, a row
// keeps its ordinary floats.
using Offsets = std::array<std::optional<int>, kExponentOffsets.size()>;
Offsets safe_offsets(const Format& format) {
  std::vector<double> largest(format.fields.size());
  std::ranges::transform(format.fields, largest.begin(), largest_value);
  Offsets offsets;
  std::ranges::transform(kExponentOffsets, offsets.begin(), [&](int offset) -> std::optional<int> {
    for (; !is_safe(format, largest, offset); offset /= 2) {
      if (offset == 0) return {};
    }
    return offset;
  });
  return offsets;
}

// The code whose columns come nearest to `value`.
std::uint32_t nearest_code(const Field& field, float value) {
  std::vector<float> distances(field.is_computed()
                                   ? std::min(low_mask(field.width), kMostComputedTrials) + 1
                                   : field.values.size() / field.columns);
  for (std::uint32_t code = 0; code < distances.size(); ++code) {
    for (int column = 0; column < field.columns; ++column)
      distances[code] += std::abs(field.decode(code, column) - value);
  }
  return std::ranges::min_element(distances) - distances.begin();
}

// For each field, the codes that make the integer form's code or sub-scale least and greatest.
using Extremes = std::array<std::uint32_t, 2>;
std::vector<std::optional<Extremes>> find_extremes(const Format& format) {
  const IntegerForm& form = *format.integer_form;
  std::vector<std::optional<Extremes>> extremes(format.fields.size());
  if (form.sub_scale) {
    const Field& field = format.fields[form.sub_scale->field];
    const auto [least, greatest] = std::ranges::minmax(field.levels);
    extremes[form.sub_scale->field] = {nearest_code(field, least), nearest_code(field, greatest)};
  }
  if (form.lift) extremes[form.lift->field] = {0, 1};
  const auto index_of = [&](int code) -> std::size_t {
    if (form.codes.empty()) return code ^ form.flip;
    return std::ranges::find(form.codes, code) - form.codes.begin();
  };
  std::array indices = {index_of(form.codes.empty() ? 0 : std::ranges::min(form.codes)),
                        index_of(form.max_code - (form.lift ? form.lift->steps : 0))};
  for (const int id : form.code_fields) {
    const Field& field = format.fields[id];
    Extremes& codes = extremes[id].emplace();
    for (const int end : {0, 1}) {
      const std::size_t level = indices[end] & low_mask(field.level_bits());
      codes[end] = nearest_code(field, field.levels[std::min(level, field.levels.size() - 1)]);
      indices[end] >>= field.level_bits();
    }
  }
  return extremes;
}

// Random bits reach all of a computed field's table, which is small.
bool needs_every_code(const Field& field) {
  return field.type == FieldType::table && !field.is_computed();
}

// Gives every code once before it repeats any.
class Deck {
 public:
  std::uint32_t deal(int width, Random& random) {
    if (left_ == 0) {
      left_ = std::size_t{1} << width;
      codes_.resize(left_);
      std::iota(codes_.begin(), codes_.end(), 0);
    }
    const std::size_t chosen = (random.next() >> 32) * left_ >> 32;
    return std::exchange(codes_[chosen], codes_[--left_]);
  }

 private:
  std::vector<std::uint32_t> codes_;
  std::size_t left_ = 0;
};

// The weights that one set of a field's cells serves.
std::uint64_t weights_served(const Format& format, const Field& field, std::uint64_t in) {
  if (field.scope == Scope::row) return in;
  return field.scope == Scope::group ? format.in_multiple : format.block_weights;
}

// The cells of a row's first unit that can hold the NaN of e4m3. One NaN hides any other in its
// row, so they take turns.
std::vector<EntryPlace> nan_places(const Format& format) {
  std::vector<EntryPlace> places;
  for (const Field& field : format.fields) {
    if (field.type != FieldType::e4m3) continue;
    for (int weight = 0; weight < format.unit_weights; weight += field.span) {
      places.push_back(format.place(field, weight));
      if (field.scope != Scope::row) places.back().byte_offset += format.header_bytes;
    }
  }
  return places;
}

class RowWriter {
 public:
  RowWriter(const Format& format, Activations mode, std::uint64_t in)
      : format_(format),
        in_(in),
        random_(format.content_hash + 1),
        decks_(format.fields.size()),
        offsets_(safe_offsets(format)),
        nan_places_(nan_places(format)) {
    if (has_integers(format.effective(mode))) extremes_ = find_extremes(format);
  }

  // The patterns move on with each strip, so that every lane meets several kinds of row.
  void overwrite(std::uint64_t row, std::uint8_t* bytes) {
    const std::uint64_t strip = row / kPanelRows;
    const std::optional<int> offset = offsets_[(row + 5 * strip) % offsets_.size()];
    const bool extreme = !extremes_.empty() && (row + strip) % kPeriod == 3;
    const bool has_nan = !nan_places_.empty() && (row + strip) % kPeriod == 1;
    for (int id = 0; id < std::ssize(format_.fields); ++id) {
      const Field& field = format_.fields[id];
      if (extreme && extremes_[id]) {
        const bool is_code = std::ranges::count(format_.integer_form->code_fields, id) != 0;
        fill(field, bytes, [&](std::uint64_t weight) {
          const std::uint64_t turn = row / kPeriod;
          return (*extremes_[id])[(is_code ? turn : turn / 2 + weight / format_.unit_weights) % 2];
        });
      } else if (field.is_float() && offset) {
        const bool has_zeros = field.type == FieldType::ue4m3 && row % 2 == 1;
        fill(field, bytes, [&](auto) {
          const std::uint64_t bits = random_.next();
          return has_zeros && bits >> 62 == 0 ? kSpecialCode : float_code(field, *offset, bits);
        });
      } else if (needs_every_code(field) && !has_nan) {
        fill(field, bytes, [&](auto) { return decks_[id].deal(field.width, random_); });
      }
    }
    if (!has_nan) return;
    // Each half of a strip, which is a vector of AVX2, takes every turn.
    const EntryPlace& place = nan_places_[(2 * strip + row / kPeriod % 2) % nan_places_.size()];
    write_cell(bytes + place.byte_offset, *place.cell, kSpecialCode);
  }

 private:
  // Calls code_at(the first weight of its block) for each cell that the row reads.
  template <class CodeAt>
  void fill(const Field& field, std::uint8_t* row, CodeAt code_at) const {
    for (std::uint64_t weight = 0; weight < in_; weight += weights_served(format_, field, in_)) {
      const std::uint64_t block =
          format_.header_bytes + weight / format_.block_weights * format_.block_bytes;
      std::uint8_t* base = row + (field.scope == Scope::row ? 0 : block);
      for (const Cell& cell : field.cells) write_cell(base, cell, code_at(weight));
    }
  }

  const Format& format_;
  std::uint64_t in_;
  Random random_;
  std::vector<Deck> decks_;                        // by field
  std::vector<std::optional<Extremes>> extremes_;  // by field; empty without integer kernels
  Offsets offsets_;
  std::vector<EntryPlace> nan_places_;
};

}  // namespace

DemandingWeights::DemandingWeights(const Format& format, Activations mode, std::uint64_t rows,
                                   std::uint64_t in)
    : geometry_(format, Order::row_major, rows, in), bytes_(geometry_.size + kCellSlack) {
  fill_with_samples(geometry_, format.content_hash, bytes_.data());
  RowWriter writer(format, mode, in);
  for (std::uint64_t row = 0; row < rows; ++row)
    writer.overwrite(row, &bytes_[geometry_.header_offset(row)]);
}

std::uint64_t DemandingWeights::rows_needed(const Format& format, Activations mode,
                                            std::uint64_t in) {
  std::uint64_t rows = 0;
  for (const Field& field : format.fields) {
    if (!needs_every_code(field)) continue;
    const std::uint64_t in_a_row = in / weights_served(format, field, in) * field.cells.size();
    rows = std::max(rows, ceil_div(std::uint64_t{1} << field.width, in_a_row));
  }
  const std::size_t nans = std::min(nan_places(format).size(), kMostNanPlaces);
  const int ordinary =
      kPeriod - (has_integers(format.effective(mode)) ? 1 : 0) - (nans != 0 ? 1 : 0);
  return std::max(ceil_div<std::uint64_t>(rows, ordinary) * kPeriod,
                  ceil_div<std::uint64_t>(nans, 2) * kPanelRows);
}

std::vector<float> demanding_activations(const Format& format, Activations mode, std::uint64_t rows,
                                         std::uint64_t in) {
  Random random(rows);
  std::vector<float> x(checked_size(rows, in));
  for (float& value : x) {
    const float centred = random.uniform(-0.75F, 0.75F);
    value = centred + std::copysign(0.25F, centred);
  }
  if (mode == Activations::f32 && format.integer_form) {
    // Kernels may scale tiny groups of x. Those lie among groups that are only just not tiny.
    for (std::uint64_t i = 0; i < rows * in; ++i)
      x.push_back(x[i] / kLargestUnscaledX * ((i / in + i % in / 32) % 2 == 0 ? 0.5F : 4));
  }
  if (format.effective(mode) == Activations::i16) {
    // Beside one large value in each group, the second digits are all there is.
    const std::uint64_t group = format.integer_form->group;
    for (std::uint64_t i = 0; i < rows * in; ++i) {
      const bool is_large = i % in % group == (i / in + i % in / group) % group;
      x.push_back(x[i] / (is_large ? 1 : 2 * kDigitSteps));
    }
  }
  if (has_integers(format.effective(mode))) {
    // Each group has its own scale, or else rounding errors would all lean one way.
    for (const auto [first, others] : kExtremeGroups) {
      const std::uint64_t group = format.integer_form->group;
      for (std::uint64_t start = 0; start < in; start += group) {
        const float step = random.uniform(0.5F, 1) / 127;
        x.push_back(first * step);
        x.insert(x.end(), std::min(group, in - start) - 1, others * step);
      }
    }
  }
  // These are the values that kernels should see, so their rotation is undone.
  const Transform transposed = {{format.transform.stages.rbegin(), format.transform.stages.rend()}};
  transposed.encode(x);
  return x;
}

}  // namespace qj
