// How a dot product is summed, and the layout of prepared activations that follows from that.
//
// In i8 mode, products of codes are summed in 16 bits over a *run*, widened by the multiplication
// with the sub-scale, summed in 32 bits over a *segment*, and converted to float. Segments and
// offsets add up to a *group*, which takes the activations' scale. The order is the same in every
// kernel, so batch size and block order do not change a result's bits.
#pragma once

#include <cstddef>

#include "formats/arithmetic.hpp"
#include "formats/descriptor/format.hpp"
#include "jit/lower/factoring.hpp"
#include "jit/target.hpp"

namespace qj {

// The largest number of whole quads, at most `limit` weights, that divides `weights`.
int largest_part(int weights, int limit);

struct DotPlan {
  DotPlan(const Format& format, Target target, Activations wanted, bool batched);

  Target target;
  Activations mode = Activations::f32;
  const char* why_other = nullptr;  // if that is not the mode that was wanted
  // For an exact direct kernel. A tail is then a scale of x, and its sum for each run.
  std::optional<Factoring> factoring;
  // In i16 mode a row of x is two rows of i8, which lie side by side and add to the same sums.
  int digits = 1;
  // In weights. A *stretch* is the body of a batched kernel's inner loop.
  int run = 0;
  int stretch = 0;
  int segment = 0;
  int group = 0;
  int offset_span = 0;  // 0 without offsets
  // Offsets that are small integers take their sums of x in 16 bits, two at a time.
  bool paired_offsets = false;

  // 2 where codes are so wide that one multiplication could saturate: x = 16 * high + low.
  int planes = 1;
  // A batched kernel widens such codes to 16 bits instead, since it does so once for many rows. The
  // planes then hold the even and the odd activations, in 16 bits as well.
  bool words = false;
  // With VNNI, a batched kernel multiplies the codes by their sub-scales once for many rows, if all
  // the products fit a byte. The bias is then that of the products.
  bool scaled_codes = false;
  // If not 0, a run starts from a seed of -bias * sum(x), which takes the bias out of the codes
  // and lets wrapping sums go twice as far.
  int bias = 0;
  bool wide_seeds = false;  // one of 32 bits, or two of 16

  // In a wide mode a span of WideRounding is one stretch and one group, and a kernel's loop takes a
  // run at a time. Its tail is the scale, then the seed.
  int rotation = 0;
  // Codes of 7 bits leave room to take two quads at once. Without VNNI their products are summed in
  // 16 bits.
  int quads_at_once = 1;
  // Those two quads, or the two planes of one, take one product: (w1 + bias + x0) . (w0 + x1). The
  // seeds of x and of W take out (x0 + bias) . x1 and (w1 + bias) . w0.
  bool winograd = false;
  bool is_wide() const { return qj::is_wide(mode); }
  // The weights in a trip of a batched kernel's outer loop, and the fewest in one of its inner
  // loop.
  int outer_trip() const { return is_wide() ? run : group; }
  int loop_body() const { return is_wide() ? run : stretch; }

  // A tile of prepared rows holds, for each group: every stretch of every row, then every row's
  // tail. A stretch is its planes, then their seeds; a tail is the scale, then the offsets' sums.
  // These sizes are of one digit.
  int stretch_bytes = 0;
  int tail_bytes = 0;

  int seed_offset(int index) const { return planes * stretch + 4 * index; }
  // The products that the offsets of a group take.
  int offset_terms() const {
    return offset_span == 0 ? 0 : group / offset_span / (paired_offsets ? 2 : 1);
  }
  // These two are for one row.
  int group_bytes() const { return digits * (group / stretch * stretch_bytes + tail_bytes); }
  std::size_t bytes(std::size_t weights) const {
    return ceil_div<std::size_t>(weights, group) * group_bytes();
  }

 private:
  void plan_floats(const Format& format, bool batched);
  void plan_integers(const Format& format, bool batched);
  void plan_wide(const Format& format);
};

}  // namespace qj
