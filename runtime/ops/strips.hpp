// A matrix as kernels see it: strips of 16 rows, made of whole units.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "dispatch/kernels/kernel.hpp"
#include "formats/range.hpp"

namespace qj {

class Strips {
 public:
  explicit Strips(const Matrix& matrix);

  std::int64_t count() const { return count_; }
  // A view may begin inside a panel, and its first strip then begins before output 0.
  std::int64_t first_output(std::int64_t strip) const { return strip * kPanelRows - skew_; }
  Range outputs_of(Range strips) const {
    return Range{first_output(strips.first), first_output(strips.last)}.within(
        {0, static_cast<std::int64_t>(matrix_.rows)});
  }
  Range covering(Range outputs) const {
    return {(outputs.first + skew_) / kPanelRows, (outputs.last + skew_ - 1) / kPanelRows + 1};
  }
  // What `cover` needs for its copies.
  std::size_t staging_bytes() const;

  // Calls run(patch, strip, unit) to cover `strips` strips, `gap` apart, and `units` units. Strip
  // and unit count from the start of the request. Where stored rows or blocks run out, the patch is
  // a small copy padded with zeros, so kernels need no edge cases and never read past the weights.
  template <class Run>
  void cover(std::int64_t first_strip, std::int64_t strips, std::int64_t gap,
             std::int64_t first_unit, std::int64_t units, std::uint8_t* staging, Run run) const {
    const std::int64_t whole_strips =
        first_strip + (strips - 1) * gap < whole_strips_ ? strips : strips - 1;
    const std::int64_t whole_units = std::min(units, whole_units_ - first_unit);
    if (whole_strips > 0 && whole_units > 0) {
      run(Patch{&matrix_.stored, matrix_.data, row_of(first_strip), whole_strips, gap,
                static_cast<std::uint64_t>(first_unit), whole_units},
          0, 0);
    }
    for (std::int64_t strip = whole_units < units ? 0 : whole_strips; strip < strips; ++strip) {
      for (std::int64_t unit = strip < whole_strips ? whole_units : 0; unit < units;) {
        const std::int64_t count = std::min(units - unit, staged_units());
        const Geometry staged = stage(first_strip + strip * gap, first_unit + unit, count, staging);
        run(Patch{.geometry = &staged, .data = staging, .units = count}, strip, unit);
        unit += count;
      }
    }
  }

  // The address of a unit of a strip, which may lie past the weights.
  std::uintptr_t address(std::int64_t strip, std::int64_t unit) const {
    return reinterpret_cast<std::uintptr_t>(matrix_.data) +
           matrix_.stored.unit_offset(row_of(strip), unit);
  }
  // Fills `offsets` with the cache lines, from such an address, of `strips` strips and `units`
  // units.
  void list_lines(std::int64_t strips, std::int64_t units, std::span<std::int64_t> offsets) const;

 private:
  std::uint64_t row_of(std::int64_t strip) const {
    return matrix_.first_row - skew_ + strip * kPanelRows;
  }
  std::int64_t staged_units() const;
  Geometry stage(std::int64_t strip, std::int64_t first_unit, std::int64_t units,
                 std::uint8_t* to) const;

  const Matrix& matrix_;
  int skew_;
  std::int64_t count_;
  std::int64_t whole_strips_;
  std::int64_t whole_units_;
};

}  // namespace qj
