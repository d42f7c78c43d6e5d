#include "jit/lower/dot_plan.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "formats/reference/wide_rounding.hpp"

namespace qj {
namespace {

constexpr int kStretch = 32;
constexpr int kLongestRun = 64;

// The least and the greatest of zero and sub_scale * (code - bias).
std::pair<int, int> scaled_code_range(const Format& format) {
  const IntegerForm& form = *format.integer_form;
  const int low = -form.bias;
  const int high = form.max_code - form.bias;
  if (!form.sub_scale) return std::minmax({0, low, high});
  const auto [field, multiply, add, sign] = *form.sub_scale;
  const auto [least, most] = std::ranges::minmax(format.fields[field].levels);
  const int first = multiply * static_cast<int>(least) + add;
  const int last = multiply * static_cast<int>(most) + add;
  const auto [bottom, top] = std::minmax({0, first * low, first * high, last * low, last * high});
  const int largest = std::max(-bottom, top);
  return sign ? std::pair(-largest, largest) : std::pair(bottom, top);
}

bool has_byte_offsets(const Format& format) {
  const Node& offset = format.integer_form->nodes[*format.integer_form->offset];
  if (offset.kind != Node::Kind::field) return false;
  const Field& field = format.fields[offset.left];
  return field.type == FieldType::uint && field.width <= 8 && !field.is_computed();
}

const char* why_exact_serves(const Format& format, Target target, Activations wanted,
                             bool batched) {
  if (format.effective(wanted) != wanted)
    return is_wide(wanted) ? "its sums could overflow" : "the weights are no small integers";
  if (wanted == Activations::bf16 && !target.has(kAvx512Bf16))
    return "bf16 needs avx512-vnni with AVX-512 BF16";
  if (wanted == Activations::bf16 && !batched) return "it is no slower for so few rows";
  if (wanted == Activations::i16 && batched && !target.has_vnni() &&
      format.integer_form->has_wide_codes())
    return "it is faster for batches of such wide codes";
  return nullptr;
}

}  // namespace

int largest_part(int weights, int limit) {
  int part = std::min(weights, limit);
  while (weights % part != 0) part -= kQuad;
  return part;
}

DotPlan::DotPlan(const Format& format, Target target, Activations wanted, bool batched)
    : target(target), mode(wanted) {
  if (is_wide() && !batched) {
    mode = wanted == Activations::w12a12 ? Activations::f32 : format.effective(Activations::i8);
    why_other = "it is faster for so few rows";
  } else if (const char* why = why_exact_serves(format, target, wanted, batched)) {
    mode = Activations::f32;
    why_other = why;
  }
  if (is_wide()) {
    plan_wide(format);
  } else {
    has_integers(mode) ? plan_integers(format, batched) : plan_floats(format, batched);
  }
}

void DotPlan::plan_wide(const Format& format) {
  const WideRounding rounding(format);
  rotation = rounding.rotation;
  run = largest_part(format.unit_weights, kStretch);
  stretch = segment = group = rounding.span;
  quads_at_once = mode == Activations::w7a7 && run % (2 * kQuad) == 0 ? 2 : 1;
  words = mode == Activations::w12a12 || (quads_at_once == 1 && !target.has_vnni());
  winograd = mode == Activations::w12a12 || (quads_at_once == 2 && target.has_vnni());
  planes = words ? 2 : 1;
  if (!words) bias = target.has_vnni() ? 128 : 64;
  stretch_bytes = planes * stretch;
  tail_bytes = 8;
}

void DotPlan::plan_floats(const Format& format, bool batched) {
  run = stretch = segment = group = largest_part(format.unit_weights, kStretch);
  stretch_bytes = (mode == Activations::bf16 ? 2 : 4) * stretch;
  if (!batched) factoring = find_factoring(format, group);
  if (!factoring) return;
  run = factoring->run;
  offset_span = factoring->adds() ? run : 0;
  tail_bytes = 4 + 4 * offset_terms();
}

void DotPlan::plan_integers(const Format& format, bool batched) {
  const IntegerForm& form = *format.integer_form;
  group = form.group;
  segment = std::gcd(group, format.span(form.nodes, form.scale));
  if (form.offset) offset_span = std::gcd(group, format.span(form.nodes, *form.offset));
  paired_offsets = form.offset && group % (2 * offset_span) == 0 && has_byte_offsets(format);
  bias = form.bias;
  wide_seeds = target.has_vnni();

  const auto [least, greatest] = scaled_code_range(format);
  int longest = kLongestRun;
  if (target.has_vnni()) {
    scaled_codes = batched && form.sub_scale && greatest - least <= UINT8_MAX;
    if (scaled_codes) bias = -least;
  } else {
    // Each 16-bit element sums two products for every quad.
    planes = form.has_wide_codes() ? 2 : 1;
    const int largest_x = planes == 2 ? 8 : 127;
    const int largest_code = std::max({bias, form.max_code - bias, 1});
    longest = std::min(longest, kQuad * (INT16_MAX / (2 * largest_code * largest_x)));
    words = batched && planes == 2 && std::max(-least, greatest) <= INT16_MAX;
    if (words) bias = 0;
  }
  const int sub_span =
      form.sub_scale && !scaled_codes ? format.fields[form.sub_scale->field].span : segment;
  run = largest_part(std::gcd(segment, sub_span), longest);
  stretch = segment == group && group > kStretch ? std::max(run, kStretch) : group;
  digits = mode == Activations::i16 ? 2 : 1;
  stretch_bytes = planes * (stretch + (bias != 0 ? 4 * stretch / run : 0));
  tail_bytes = 4 + 4 * offset_terms();
}

}  // namespace qj
