#include "formats/quantize/method.hpp"

#include <cfloat>
#include <cmath>
#include <memory>
#include <optional>

#include "formats/arithmetic.hpp"
#include "formats/descriptor/catalog.hpp"
#include "formats/quantize/codes.hpp"
#include "formats/quantize/plan.hpp"
#include "formats/quantize/refusal.hpp"

namespace qj {
namespace {

using Kind = Node::Kind;
using Role = Factor::Role;

// Each selector bit doubles the search, so a wider field is taken as an offset if it can be.
constexpr int kFewSelectorBits = 2;
constexpr int kMaxSelectorBits = 4;

std::uint64_t span_of(const Field& field) {
  return field.scope == Scope::row ? kWholeRow : field.span;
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
    method.constants.offset = multiply(method, scale_factors.first(shared_count_), Role::scale);
    for (Factor& factor : method.factors) factor.shared = factor.role == Role::scale;
    method.constants.scale = method.constants.offset *
                             multiply(method, scale_factors.subspan(shared_count_), Role::scale);
    method.constants.offset *=
        multiply(method, nodes_.factors(offset_.value_or(nodes_.constant(0))), Role::offset);
    check(method);
    plan(format_, method);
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
      method.level_range = method.level_range.including(levels.range());
    }
    int shift = 0;
    for (const int field : selectors_) {
      const int selector = nodes_.add({Kind::field, field});
      const int bits = code_bits(format_.fields[field]);
      method.factors.push_back({.role = Role::selector,
                                .levels = {format_, nodes_, selector},
                                .span = claim_span(selector),
                                .variant_shift = shift,
                                .variant_bits = low_mask(bits) << shift});
      shift += bits;
    }
  }

  // Adds the factors to the method, and returns the product of the constants among them. Narrow
  // factors of one span become one, such as a magnitude and its sign bit.
  float multiply(Method& method, std::span<const int> factors, Role role) {
    float constant = 1;
    std::vector<std::pair<int, std::uint64_t>> products;
    const auto bits = [&](int node) { return code_bits(format_, nodes_.fields(node)); };
    for (const int node : factors) {
      if (bits(node) == 0) {
        constant *= nodes_.evaluate(node, {});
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
      method.factors.push_back({role, {format_, nodes_, node}, span});
      require(method.factors.back().levels.extreme() != 0,
              fmt::format("`{}` is always zero; remove that part of its value",
                          nodes_.text(node, format_.field_names())));
    }
    return constant;
  }

  void check(const Method& method) const {
    require(std::ranges::any_of(method.variants, [](auto& levels) { return levels.count() > 1; }),
            "its weights have only one level");
    require(
        std::max(std::abs(method.constants.scale), std::abs(method.constants.offset)) <= FLT_MAX,
        "the constants of its value overflow; make them smaller");
    require(!method.levels().is_wide_float() || method.factors.empty(),
            "floats of 16 or 32 bits can be weights only without a scale or an offset");
    for (const Factor& factor : method.factors) {
      const auto is_inside = [&](const Factor& other) {
        return other.role != Role::offset || other.span <= factor.span;
      };
      require(!factor.shared || (method.has(Role::offset) &&
                                 method.span_of(Role::offset) <= method.span_of(Role::scale) &&
                                 std::ranges::all_of(method.factors, is_inside)),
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
