#include "formats/quantize/method.hpp"

#include <cmath>
#include <functional>

#include "formats/arithmetic.hpp"
#include "formats/descriptor/catalog.hpp"
#include "formats/quantize/codes.hpp"
#include "formats/quantize/refusal.hpp"

namespace qj {
namespace {

using Kind = Node::Kind;

// Each selector bit doubles the search, so a wider field is taken as an offset if it can be.
constexpr int kFewSelectorBits = 2;
constexpr int kMaxSelectorBits = 4;

std::uint64_t span_of(const Field& field) {
  return field.scope == Scope::row ? kWholeRow : field.span;
}

// Of factors with one span, that with the widest range sets the magnitude for the others.
void sort_outermost_first(std::vector<Factor>& factors) {
  std::ranges::stable_sort(factors, std::greater(), [](const Factor& factor) {
    return std::pair(factor.span, std::abs(factor.levels.extreme()));
  });
}

void set_reaches(Term& term) {
  double reach = 1;
  std::for_each(term.outer.rbegin(), term.outer.rend(), [&](Factor& factor) {
    factor.inner_reach = reach;
    reach *= kMaxReach.clamp(factor.levels.extreme());
  });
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

void set_bounds(Method& method) {
  Term& scale = method.scale;
  Term& offset = method.offset;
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
    offset.bounds = from_zero_to(std::copysign(offset_end, -scale_end * method.levels().extreme()));
  } else {
    offset.bounds = from_zero_to(offset_end);
  }
}

// Completes a method whose factors are all still in `outer`.
void arrange(const Format& format, Method& method) {
  for (Term* term : {&method.scale, &method.offset}) sort_outermost_first(term->outer);
  set_bounds(method);
  for (Term* term : {&method.scale, &method.offset}) {
    set_reaches(*term);
    set_inner_apart(*term, method.segment());
  }
  method.search = plan_search(format, method);
}

// For a method that is not arranged yet.
std::unique_ptr<const Method> with_only(const Levels& variant, const Format& format,
                                        const Method& method) {
  auto single =
      std::make_unique<Method>(Method{.variants = {variant},
                                      .level_range = {variant.lowest(), variant.highest()},
                                      .scale = method.scale,
                                      .offset = method.offset});
  arrange(format, *single);
  return single;
}

void add_rival(const Format& format, Method& method) {
  const auto regular = std::ranges::find_if(method.variants, &Levels::is_regular);
  if (regular == method.variants.end() || std::ranges::all_of(method.variants, &Levels::is_regular))
    return;
  method.rival = with_only(*regular, format, method);
  method.rival_variant = regular - method.variants.begin();
}

void add_unselected(const Format& format, Method& method) {
  if (method.selectors.empty() || !method.levels().is_regular()) return;
  method.unselected = with_only(method.levels(), format, method);
  if (method.unselected->search) method.unselected.reset();
}

class MethodFinder {
 public:
  MethodFinder(const Format& format, int selector_bits)
      : format_(format),
        selector_bits_(selector_bits),
        nodes_(format.value),
        is_used_(format.fields.size()) {}

  Method find() {
    split(format_.root());
    require(!level_factors_.empty(), "no field has an entry for each weight");
    Method method;
    add_levels(method, nodes_.product(level_factors_));
    const std::span scale_factors(scale_factors_);
    multiply(method.scale, scale_factors.first(shared_count_), true);
    method.offset.constant = method.scale.constant;
    multiply(method.scale, scale_factors.subspan(shared_count_), false);
    multiply(method.offset, nodes_.factors(offset_.value_or(nodes_.constant(0))), false);
    check(method);
    add_rival(format_, method);
    add_unselected(format_, method);
    arrange(format_, method);
    return method;
  }

 private:
  void require(bool holds, std::string_view reason) const {
    if (!holds) refuse_to_quantize(format_, reason);
  }

  void require_form(bool holds) const {
    require(holds, fmt::format("its value is not of the form scale * level + offset, where the "
                               "level has at most {} bits that weights share",
                               kMaxSelectorBits));
  }

  bool is_per_weight(int field) const { return span_of(format_.fields[field]) == 1; }

  bool is_coarse(int node) const {
    return std::ranges::none_of(nodes_.fields(node), [&](int f) { return is_per_weight(f); });
  }

  // Takes the node's coarse fields as selectors, if they are few enough.
  bool accept_as_level(int node) {
    std::vector<int> selectors = selectors_;
    for (const int field : nodes_.fields(node)) {
      if (is_per_weight(field) || std::ranges::count(selectors, field) != 0) continue;
      // Every code of a selector is tried, but not all of these may be written.
      const Field& selector = format_.fields[field];
      if (selector.type == FieldType::base3 || selector.limits_writing()) return false;
      selectors.push_back(field);
    }
    if (code_bits(format_, selectors) > selector_bits_) return false;
    selectors_ = selectors;
    return true;
  }

  int negated(int node) { return nodes_.add({Kind::multiply, nodes_.constant(-1), node}); }

  // Peels scales and offsets off `node`, from the outside in.
  void split(int node) {
    std::vector<int> sums;
    for (const int factor : nodes_.factors(node)) {
      (is_coarse(factor)         ? scale_factors_
       : accept_as_level(factor) ? level_factors_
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

  void claim(int node) {
    for (const int field : nodes_.fields(node)) {
      require(!is_used_[field], fmt::format("'{}' is in two parts of its value; factor it out",
                                            format_.fields[field].name));
      is_used_[field] = true;
    }
  }

  // The run of weights that a coarse node holds for.
  std::uint64_t claim_span(int node) {
    const std::vector<int> fields = nodes_.fields(node);
    const std::uint64_t span = span_of(format_.fields[fields[0]]);
    for (const int field : fields) {
      require(span_of(format_.fields[field]) == span,
              "it adds fields that hold for different numbers of weights; give them equally many "
              "entries");
    }
    for (const std::uint64_t other : spans_) {
      const auto [shorter, longer] = std::minmax(span, other);
      require(longer == kWholeRow || longer % shorter == 0,
              "the runs of weights that its scales and offsets hold for do not nest; make each a "
              "multiple of the shorter ones");
    }
    spans_.push_back(span);
    return span;
  }

  // A copy of the node in which the selectors are the constants that `variant` stands for.
  int selected(int node, std::uint32_t variant) {
    Node copy = nodes_[node];
    if (!copy.is_leaf()) {
      copy.left = selected(copy.left, variant);
      copy.right = selected(copy.right, variant);
      return nodes_.add(copy);
    }
    for (const int index : selectors_) {
      const Field& field = format_.fields[index];
      if (copy.kind == Kind::field && copy.left == index) {
        return nodes_.constant(code_value(field, variant & low_mask(code_bits(field))));
      }
      variant >>= code_bits(field);
    }
    return node;
  }

  void add_levels(Method& method, int node) {
    claim(node);
    for (std::uint32_t variant = 0; variant < 1U << code_bits(format_, selectors_); ++variant) {
      const Levels& levels = method.variants.emplace_back(format_, nodes_, selected(node, variant));
      method.level_range = method.level_range.including({levels.lowest(), levels.highest()});
    }
    for (const int field : selectors_) {
      const int selector = nodes_.add({Kind::field, field});
      method.selectors.push_back({{format_, nodes_, selector}, claim_span(selector)});
      method.selector_span = std::min(method.selector_span, method.selectors.back().span);
    }
  }

  // Narrow factors of one span become one, such as a magnitude and its sign bit.
  void multiply(Term& term, std::span<const int> factors, bool shared) {
    std::vector<std::pair<int, std::uint64_t>> products;
    const auto bits = [&](int node) { return code_bits(format_, nodes_.fields(node)); };
    for (const int node : factors) {
      if (bits(node) == 0) {
        term.constant *= nodes_.evaluate(node, {});
        continue;
      }
      const std::uint64_t span = claim_span(node);
      claim(node);
      const auto partner = std::ranges::find_if(products, [&](const auto& product) {
        return product.second == span && bits(product.first) + bits(node) <= kMaxListedBits;
      });
      if (partner == products.end()) {
        products.emplace_back(node, span);
      } else {
        partner->first = nodes_.add({Kind::multiply, partner->first, node});
      }
    }
    for (const auto& [node, span] : products) {
      term.span = std::min(term.span, span);
      term.outer.push_back({{format_, nodes_, node}, span, shared});
      require(term.outer.back().levels.extreme() != 0,
              fmt::format("`{}` is always zero; remove that part of its value",
                          nodes_.text(node, format_.field_names())));
    }
  }

  void check(const Method& method) const {
    require(std::ranges::any_of(method.variants, [](auto& levels) { return levels.count() > 1; }),
            "its weights have only one level");
    require(std::isfinite(method.scale.constant) && std::isfinite(method.offset.constant),
            "the constants of its value overflow; make them smaller");
    require(!method.levels().is_wide_float() || !method.has_factors(),
            "floats of 16 or 32 bits can be weights only without a scale or an offset");
    for (const Factor& factor : method.scale.outer) {
      const auto is_inside = [&](const Factor& own) { return own.span <= factor.span; };
      require(!factor.shared ||
                  (method.offset.has_factors() && method.offset.span <= method.scale.span &&
                   std::ranges::all_of(method.offset.outer, is_inside)),
              fmt::format("an offset under a scale must change at least as often as every scale, "
                          "or have at most {} bits",
                          kMaxSelectorBits));
    }
  }

  const Format& format_;
  int selector_bits_;
  Expression nodes_;
  std::vector<int> selectors_;
  std::vector<int> level_factors_;
  std::vector<int> scale_factors_;
  std::size_t shared_count_ = 0;  // the leading scale factors that multiply the offset too
  std::optional<int> offset_;
  std::vector<bool> is_used_;
  std::vector<std::uint64_t> spans_;
};

Method find_method(const Format& given) {
  // A copy of a built-in descriptor gets its id, so the engines that own that id must read it too.
  const bool borrows_limits =
      public_gguf_type(given) >= 0 && std::ranges::none_of(given.fields, &Field::limits_writing);
  const FormatPtr owner = borrows_limits ? builtin_with_gguf_type(given.gguf_type) : nullptr;
  const bool owner_has_limits = owner && std::ranges::any_of(owner->fields, &Field::limits_writing);
  const Format& format = owner_has_limits ? *owner : given;
  require_scalar_codes(format);
  try {
    return MethodFinder(format, kFewSelectorBits).find();
  } catch (const Error&) {
    return MethodFinder(format, kMaxSelectorBits).find();
  }
}

}  // namespace

struct MethodOrRefusal {
  std::optional<Method> method;
  std::string refusal;
};

static const MethodOrRefusal& kept_with(const Format& format) {
  const std::scoped_lock lock(format.method_mutex);
  if (format.method) return *format.method;
  auto found = std::make_shared<MethodOrRefusal>();
  try {
    found->method = find_method(format);
  } catch (const Error& error) {
    found->refusal = error.what();
  }
  format.method = std::move(found);
  return *format.method;
}

const Method& method_of(const Format& format) {
  const MethodOrRefusal& kept = kept_with(format);
  if (!kept.method) throw Error(Fault::unsupported, kept.refusal);
  return *kept.method;
}

bool can_quantize(const Format& format) { return kept_with(format).method.has_value(); }

}  // namespace qj
