#include "formats/descriptor/integer_form.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "formats/descriptor/format.hpp"

namespace qj {
namespace {

using Kind = Node::Kind;

constexpr int kSmallGroup = 32;
constexpr int kLargeGroup = 256;
constexpr int kMaxIndexBits = 8;
constexpr int kMaxRoundedBits = 4;
// 256 products of a code, an activation and such a scale stay within 31 bits.
constexpr int kMaxSubScale = 256;
// An offset for fewer weights costs less as a part of their codes.
constexpr int kCheapOffsetSpan = 16;
// One for up to so many, under a sub-scale, costs less as a lift.
constexpr int kMostLiftedSpan = 32;
// Up to so many codes are looked up by one shuffle.
constexpr std::size_t kFewCodes = 16;

// (product(code) + lift) * product(scale) + product(offset); no offset if that list is empty.
struct Terms {
  std::vector<int> code;
  std::vector<int> scale;
  std::vector<int> offset;
  std::optional<int> lift;
};

// An expression of nothing but one bit.
struct Flag {
  int field;
  float clear;
  float set;
};

std::optional<Flag> as_flag(const Format& format, const Expression& nodes, int node) {
  const std::vector<int> used = nodes.fields(node);
  if (used.size() != 1) return {};
  const Field& field = format.fields[used[0]];
  if (field.type != FieldType::uint || field.width != 1 || field.is_computed()) return {};
  const auto at = [&](float bit) {
    return nodes.evaluate(node, std::vector(format.fields.size(), bit));
  };
  return Flag{used[0], at(0), at(1)};
}

void append(std::vector<int>& to, const std::vector<int>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

class Splitter {
 public:
  // What does not hold for whole multiples of `coarse_span` weights becomes part of the code.
  Splitter(const Format& format, Expression& nodes, int coarse_span, bool lifts)
      : format_(format), nodes_(nodes), coarse_span_(coarse_span), lifts_(lifts) {}

  std::optional<Terms> split(int node) {
    if (is_coarse(node)) return {};
    if (std::ranges::all_of(nodes_.fields(node), [&](int field) { return is_fine(field); })) {
      return Terms{{node}, {}, {}};
    }
    const Node n = nodes_[node];
    if (!is_coarse(n.left) && !is_coarse(n.right)) return join_codes(n);

    const bool fine_on_left = !is_coarse(n.left);
    std::optional<Terms> terms = split(fine_on_left ? n.left : n.right);
    if (!terms) return {};
    std::vector<int> coarse = nodes_.factors(fine_on_left ? n.right : n.left);
    if (n.kind == Kind::multiply) return scaled(*terms, coarse);
    if (lifts_ && n.kind == Kind::add && terms->scale.empty() && !terms->lift) {
      terms->lift = nodes_.product(coarse);
      return terms;
    }
    if (n.kind == Kind::subtract && fine_on_left) coarse.push_back(nodes_.constant(-1));
    if (n.kind == Kind::subtract && !fine_on_left) terms = scaled(*terms, {nodes_.constant(-1)});
    if (!terms->offset.empty()) {
      coarse = {nodes_.add({Kind::add, nodes_.product(terms->offset), nodes_.product(coarse)})};
    }
    terms->offset = coarse;
    return terms;
  }

 private:
  bool is_fine(int field) const { return format_.fields[field].span % coarse_span_ != 0; }
  bool is_coarse(int node) const { return format_.span(nodes_, node) % coarse_span_ == 0; }

  static Terms scaled(Terms terms, const std::vector<int>& factors) {
    append(terms.scale, factors);
    if (!terms.offset.empty()) append(terms.offset, factors);
    return terms;
  }

  std::optional<Terms> join_codes(const Node& node) {
    if (node.kind != Kind::multiply) return {};
    std::optional<Terms> left = split(node.left);
    const std::optional<Terms> right = split(node.right);
    if (!left || !right || !left->offset.empty() || !right->offset.empty()) return {};
    if (left->lift || right->lift) return {};
    append(left->code, right->code);
    append(left->scale, right->scale);
    return left;
  }

  const Format& format_;
  Expression& nodes_;
  int coarse_span_;
  bool lifts_;
};

// The value of `code` for every index; empty if the index needs more than a byte.
std::vector<float> enumerate(const Format& format, const IntegerForm& form, int code) {
  int bits = 0;
  for (const int field : form.code_fields) {
    if (format.fields[field].levels.empty()) return {};
    bits += format.fields[field].level_bits();
  }
  if (bits > kMaxIndexBits) return {};
  std::vector<float> values;
  std::vector<float> field_values(format.fields.size());
  for (unsigned index = 0; index < 1U << bits; ++index) {
    unsigned rest = index;
    for (const int id : form.code_fields) {
      const Field& field = format.fields[id];
      const std::size_t level = rest % (1U << field.level_bits());
      field_values[id] = field.levels[std::min(level, field.levels.size() - 1)];
      rest >>= field.level_bits();
    }
    values.push_back(form.nodes.evaluate(code, field_values));
  }
  return values;
}

// The largest power of two, at most 1, in whose multiples the values fit a byte; or 0.
float exact_step(const std::vector<float>& values) {
  const auto [low, high] = std::ranges::minmax(values);
  const float range = std::max(high, 0.0F) - std::min(low, 0.0F);
  for (int shift = 0; shift < 24; ++shift) {
    const float step = std::ldexp(1.0F, -shift);
    const auto whole = [&](float value) { return value / step == std::rint(value / step); };
    if (std::ranges::all_of(values, whole)) return range / step <= 255 ? step : 0;
  }
  return 0;
}

// A step that rounds a codebook as well as 8 bits would, and no value by over 5%; or 0. Narrower
// codes are preferred, because more of their products can be summed in 16 bits.
float rounding_step(const std::vector<float>& values) {
  const auto [low, high] = std::ranges::minmax(values);
  const float largest = std::max(high, -low);
  float best_step = 0;
  float best_error = largest / 254;
  for (int eighths = 8; eighths <= 127 * 8; ++eighths) {
    const float step = largest / (static_cast<float>(eighths) / 8);
    float error = 0;
    for (const float value : values) {
      const float miss = std::abs(value - step * std::rint(value / step));
      error = std::max(error, miss <= 0.05F * std::abs(value) ? miss : INFINITY);
    }
    if (error <= best_error && std::isnormal(step))
      std::tie(best_step, best_error) = std::tuple(step, error);
    if (best_step != 0 && (eighths == 16 * 8 || eighths == 32 * 8 || eighths == 64 * 8)) break;
  }
  return best_step;
}

std::optional<int> find_negator(const Format& format, const IntegerForm& form) {
  if (form.code_fields.size() != 2 || form.codes.size() <= kFewCodes) return {};
  for (const int place : {0, 1}) {
    if (format.fields[form.code_fields[place]].level_bits() != 1) continue;
    const Field& magnitude = format.fields[form.code_fields[1 - place]];
    const auto code = [&](int level, int sign) {
      return form.codes[place == 0 ? level << 1 | sign : sign << magnitude.level_bits() | level];
    };
    bool fits = true;
    for (int level = 0; level < std::ssize(magnitude.levels); ++level)
      fits &= code(level, 0) == form.bias + level && code(level, 1) == form.bias - level;
    if (fits) return place;
  }
  return {};
}

// Sets the code's members of `form`, and returns the value of one step of the code, or 0.
float choose_codes(const Format& format, IntegerForm& form, int code) {
  form.code_fields = form.nodes.fields(code);
  const std::vector<float> values = enumerate(format, form, code);
  if (values.empty() || !std::ranges::all_of(values, [](float v) { return std::isfinite(v); })) {
    return 0;
  }
  float step = exact_step(values);
  const Field& first = format.fields[form.code_fields[0]];
  if (step == 0 && form.nodes[code].kind == Kind::field && first.type == FieldType::table &&
      (first.i8_step != 0 || first.level_bits() <= kMaxRoundedBits)) {
    step = first.i8_step != 0 ? first.i8_step : rounding_step(values);
    for (const float level : first.levels) {
      form.rounded_levels.push_back(step * std::rint(level / step));
    }
  }
  if (step == 0) return 0;

  form.bias = -static_cast<int>(std::rint(std::min(std::ranges::min(values), 0.0F) / step));
  for (const float value : values) form.codes.push_back(std::lrint(value / step) + form.bias);
  form.max_code = std::ranges::max(form.codes);

  // Levels that never occur are left out: three base-3 digits need no lookup either.
  const std::size_t used = form.code_fields.size() == 1 ? first.levels.size() : values.size();
  bool needs_lookup = false;
  for (std::size_t i = 0; i < used; ++i) needs_lookup |= form.codes[i] != (i ^ form.codes[0]);
  if (!needs_lookup) {
    form.flip = form.codes[0];
    form.codes.clear();
  }
  form.negator = find_negator(format, form);
  return step;
}

// As in ggml: 256 activations share a scale where 256 weights do, and otherwise 32. A rotation
// evens out the activations of its group, so there the whole group can share one.
int choose_group(const Format& format, const Expression& nodes, const std::vector<int>& scale) {
  int float_span = format.unit_weights;
  for (const int factor : scale) {
    for (const int id : nodes.fields(factor)) {
      const Field& field = format.fields[id];
      if (!field.is_integer()) float_span = std::gcd(float_span, field.span);
    }
  }
  if (float_span % kLargeGroup == 0) return kLargeGroup;
  for (const TransformStage& stage : format.transform.stages) {
    const int size = std::min(stage.hadamard, kLargeGroup);
    if (size > kSmallGroup && float_span % size == 0) return size;
  }
  int group = kSmallGroup;
  while (format.unit_weights % group != 0) group -= kQuad;
  return group;
}

std::optional<SubScale> as_sub_scale(const Format& format, const Expression& nodes, int factor) {
  const std::vector<int> used = nodes.fields(factor);
  if (used.size() != 1) return {};
  const Field& field = format.fields[used[0]];
  if (!field.is_integer() || field.width > 8) return {};
  std::vector<float> field_values(format.fields.size());
  const auto at = [&](float level) {
    field_values[used[0]] = level;
    return nodes.evaluate(factor, field_values);
  };
  const float add = at(0);
  const float multiply = (at(field.levels[1]) - add) / field.levels[1];
  const bool fits = std::ranges::all_of(field.levels, [&](float level) {
    const float value = at(level);
    return value == multiply * level + add && value == std::rint(value) &&
           std::abs(value) <= kMaxSubScale;
  });
  if (!fits) return {};
  return SubScale{used[0], static_cast<int>(multiply), static_cast<int>(add)};
}

// Whether `node` adds a whole number of steps that the codes have room for.
bool take_lift(const Format& format, IntegerForm& form, int node, float step) {
  const std::optional<Flag> flag = as_flag(format, form.nodes, node);
  if (!flag || flag->clear != 0) return false;
  const float steps = flag->set / step;
  const int room = (form.max_code <= kMostNarrowCode ? kMostNarrowCode : UINT8_MAX) - form.max_code;
  if (steps < 1 || steps > static_cast<float>(room) || steps != std::rint(steps)) return false;
  form.lift = {flag->field, static_cast<int>(steps)};
  form.max_code += form.lift->steps;
  return true;
}

// Moves a sign from the factors of the scale to the sub-scale, so that sums stay integers longer.
void take_sign(const Format& format, IntegerForm& form, std::vector<int>& factors) {
  for (auto factor = factors.begin(); factor != factors.end(); ++factor) {
    const std::optional<Flag> flag = as_flag(format, form.nodes, *factor);
    if (!flag || flag->clear != 1 || flag->set != -1) continue;
    const int span = format.fields[flag->field].span;
    if (span % form.group == 0 || span % format.fields[form.sub_scale->field].span != 0) continue;
    form.sub_scale->sign = flag->field;
    factors.erase(factor);
    return;
  }
}

std::optional<IntegerForm> regroup(const Format& format, int coarse_span, bool lifts = false) {
  IntegerForm form;
  form.nodes = format.value;
  std::optional<Terms> terms =
      Splitter(format, form.nodes, coarse_span, lifts).split(format.root());
  if (!terms) return {};
  const float step = choose_codes(format, form, form.nodes.product(terms->code));
  if (step == 0 || (terms->lift && !take_lift(format, form, *terms->lift, step))) return {};
  form.code_factors = terms->code;
  form.step = step;
  if (step != 1) terms->scale.push_back(form.nodes.constant(step));
  form.group = choose_group(format, form.nodes, terms->scale);

  const auto holds_for_group = [&](int node) {
    return format.span(form.nodes, node) % form.group == 0;
  };
  for (auto factor = terms->scale.begin(); factor != terms->scale.end(); ++factor) {
    if (!holds_for_group(*factor)) form.sub_scale = as_sub_scale(format, form.nodes, *factor);
    if (form.sub_scale) {
      terms->scale.erase(factor);
      break;
    }
  }
  if (form.sub_scale) take_sign(format, form, terms->scale);
  form.scale = form.nodes.product(terms->scale);

  std::vector<int> outer;
  std::vector<int> inner;
  for (const int factor : terms->offset)
    (holds_for_group(factor) ? outer : inner).push_back(factor);
  if (inner.empty()) std::swap(inner, outer);
  if (!inner.empty()) form.offset = form.nodes.product(inner);
  if (!outer.empty()) form.offset_scale = form.nodes.product(outer);
  return form;
}

}  // namespace

std::optional<IntegerForm> find_integer_form(const Format& format) {
  std::optional<IntegerForm> form = regroup(format, kQuad);
  if (!form || !form->offset) return form;
  const int offset_span = format.span(form->nodes, *form->offset);
  if (form->sub_scale && offset_span <= kMostLiftedSpan) {
    std::optional<IntegerForm> lifted = regroup(format, kQuad, true);
    if (lifted && !lifted->offset) return lifted;
  }
  if (offset_span < kCheapOffsetSpan) {
    std::optional<IntegerForm> joined = regroup(format, kCheapOffsetSpan);
    if (joined && !joined->offset) return joined;
  }
  return form;
}

}  // namespace qj
