#include "formats/quantize/recipe.hpp"

#include <cmath>
#include <functional>

#include "formats/quantize/codes.hpp"
#include "formats/quantize/refusal.hpp"

namespace qj {
namespace {

using Kind = Node::Kind;

// A factor with a float's range is aimed no higher, or the factors outside it would underflow.
constexpr float kMaxReach = 0x1p15F;

std::uint64_t span_of(const Field& field) {
  return field.scope == Scope::row ? kWholeRow : field.span;
}

// Of factors with one span, that with the widest range sets the magnitude for the others.
void sort_outermost_first(std::vector<Factor>& factors) {
  std::ranges::stable_sort(factors, std::greater(), [](const Factor& factor) {
    return std::pair(factor.span, std::abs(factor.levels.extreme()));
  });
}

// Returns the reach of the whole term.
double set_reaches(Term& term, double offset_reach) {
  double reach = 1;
  std::for_each(term.outer.rbegin(), term.outer.rend(), [&](Factor& factor) {
    factor.inner_reach = reach;
    factor.offset_reach = offset_reach;
    const float own = std::clamp(factor.levels.extreme(), -kMaxReach, kMaxReach);
    reach *= own;
    if (factor.shared) offset_reach *= own;
  });
  return reach;
}

void set_inner_apart(Term& term, std::uint64_t segment) {
  if (term.outer.empty() || term.outer.back().span != segment || term.outer.back().shared) return;
  term.inner = std::move(term.outer.back());
  term.outer.pop_back();
}

// The product of the extremes of the factors that `counts` accepts.
template <class Predicate>
double extreme_product(const Term& term, Predicate counts) {
  double product = 1;
  for (const Factor& factor : term.outer) product *= counts(factor) ? factor.levels.extreme() : 1;
  return product;
}

bool can_change_sign(const Term& term, std::uint64_t within) {
  return std::ranges::any_of(term.outer, [&](const Factor& factor) {
    return factor.span <= within && factor.levels.has_both_signs();
  });
}

Interval from_zero_to(double end) { return {std::min(end, 0.0), std::max(end, 0.0)}; }
Interval up_to_magnitude(double end) { return {-std::abs(end), std::abs(end)}; }

void set_bounds(Recipe& recipe) {
  Term& scale = recipe.scale;
  Term& offset = recipe.offset;
  const auto any = [](const Factor&) { return true; };
  const double scale_end = scale.constant * extreme_product(scale, any);
  const double offset_end = offset.constant * extreme_product(offset, any) *
                            extreme_product(scale, std::mem_fn(&Factor::shared));

  if (!scale.has_factors()) {
    scale.bounds = {scale_end, scale_end};
  } else if (!offset.has_factors() && can_change_sign(scale, scale.span)) {
    scale.bounds = up_to_magnitude(scale_end);
  } else {
    scale.bounds = from_zero_to(scale_end);
  }

  if (!offset.has_factors()) {
    offset.bounds = {offset_end, offset_end};
  } else if (can_change_sign(offset, offset.span)) {
    offset.bounds = up_to_magnitude(offset_end);
  } else if (can_change_sign(offset, kWholeRow)) {
    // Many segments share its sign, so it takes the side that scale * level reaches less far into.
    offset.bounds = from_zero_to(std::copysign(offset_end, -scale_end * recipe.levels.extreme()));
  } else {
    offset.bounds = from_zero_to(offset_end);
  }
}

// Completes a recipe whose factors are all still in `outer`.
void arrange(Recipe& recipe) {
  for (Term* term : {&recipe.scale, &recipe.offset}) sort_outermost_first(term->outer);
  set_bounds(recipe);
  set_reaches(recipe.scale, set_reaches(recipe.offset, 1));
  for (Term* term : {&recipe.scale, &recipe.offset}) set_inner_apart(*term, recipe.segment());
}

class RecipeFinder {
 public:
  explicit RecipeFinder(const Format& format)
      : format_(format), nodes_(format.value), is_used_(format.fields.size()) {}

  Recipe find() {
    split(format_.root());
    require(!level_factors_.empty(), "no field has an entry for each weight");
    Recipe recipe{claim(nodes_.product(level_factors_))};
    for (std::size_t i = 0; i < scale_factors_.size(); ++i) {
      multiply(recipe.scale, scale_factors_[i], i < shared_count_);
      if (i + 1 == shared_count_) recipe.offset.constant = recipe.scale.constant;
    }
    for (const int node : nodes_.factors(offset_.value_or(nodes_.constant(0)))) {
      multiply(recipe.offset, node, false);
    }
    check(recipe);
    arrange(recipe);
    return recipe;
  }

 private:
  void require(bool holds, std::string_view reason) const {
    if (!holds) refuse_to_quantize(format_, reason);
  }

  void require_form(bool holds) const {
    require(holds, "its value is not of the form scale * level + offset");
  }

  bool is_per_weight(int field) const { return span_of(format_.fields[field]) == 1; }

  bool is_coarse(int node) const {
    return std::ranges::none_of(nodes_.fields(node), [&](int f) { return is_per_weight(f); });
  }

  bool is_level(int node) const {
    return std::ranges::all_of(nodes_.fields(node), [&](int f) { return is_per_weight(f); });
  }

  int negated(int node) { return nodes_.add({Kind::multiply, nodes_.constant(-1), node}); }

  // Peels scales and offsets off `node`, from the outside in.
  void split(int node) {
    std::vector<int> sums;
    for (const int factor : nodes_.factors(node)) {
      (is_coarse(factor)  ? scale_factors_
       : is_level(factor) ? level_factors_
                          : sums)
          .push_back(factor);
    }
    if (sums.empty()) return;
    require_form(sums.size() == 1 && level_factors_.empty());
    const Node sum = nodes_[sums[0]];
    int addend = sum.left;
    int rest = sum.kind == Kind::subtract ? negated(sum.right) : sum.right;
    if (!is_coarse(addend)) std::swap(addend, rest);
    require_form(is_coarse(addend) && (!offset_ || shared_count_ == scale_factors_.size()));
    offset_ = offset_ ? nodes_.add({Kind::add, *offset_, addend}) : addend;
    shared_count_ = scale_factors_.size();
    split(rest);
  }

  Levels claim(int node) {
    for (const int field : nodes_.fields(node)) {
      require(!is_used_[field], fmt::format("'{}' is in two parts of its value; factor it out",
                                            format_.fields[field].name));
      is_used_[field] = true;
    }
    return {format_, nodes_, node};
  }

  void multiply(Term& term, int node, bool shared) {
    const std::vector<int> fields = nodes_.fields(node);
    if (fields.empty()) {
      term.constant *= nodes_.evaluate(node, {});
      return;
    }
    const std::uint64_t span = span_of(format_.fields[fields[0]]);
    for (const int field : fields) {
      require(span_of(format_.fields[field]) == span,
              "it adds fields that hold for different numbers of weights");
    }
    for (const std::uint64_t other : spans_) {
      const auto [shorter, longer] = std::minmax(span, other);
      require(longer == kWholeRow || longer % shorter == 0,
              "the runs of weights that its scales and offsets hold for do not nest");
    }
    spans_.push_back(span);
    term.span = std::min(term.span, span);
    term.outer.push_back({claim(node), span, shared});
  }

  void check(const Recipe& recipe) const {
    require(recipe.levels.lowest() < recipe.levels.highest(), "its weights have only one level");
    require(!recipe.levels.is_wide_float() || !recipe.has_factors(),
            "floats of 16 or 32 bits can be weights only without a scale or an offset");
    for (const Factor& factor : recipe.scale.outer) {
      const auto is_inside = [&](const Factor& own) { return own.span <= factor.span; };
      require(!factor.shared || (recipe.offset.has_factors() && !recipe.has_coarse_offset() &&
                                 std::ranges::all_of(recipe.offset.outer, is_inside)),
              "an offset under a scale must change at least as often as every scale");
    }
  }

  const Format& format_;
  Expression nodes_;
  std::vector<int> level_factors_;
  std::vector<int> scale_factors_;
  std::size_t shared_count_ = 0;  // the leading scale factors that multiply the offset too
  std::optional<int> offset_;
  std::vector<bool> is_used_;
  std::vector<std::uint64_t> spans_;
};

}  // namespace

Recipe find_recipe(const Format& format) {
  require_scalar_codes(format);
  return RecipeFinder(format).find();
}

}  // namespace qj
