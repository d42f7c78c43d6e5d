#include "jit/lower/fusion.hpp"

#include <algorithm>
#include <cmath>

namespace qj {
namespace {

using Kind = Node::Kind;

constexpr double kExactIntegers = 0x1p24;
constexpr double kHalfSignificand = 0x1p11;

// The node's value is an integer of at most `significand`, times a power of two for each f16 in it.
// Two of those fill the significand, so such a product can neither overflow nor underflow.
struct Bound {
  double significand = HUGE_VAL;
  int halves = 0;
};

Bound integer_bound(std::span<const float> values) {
  double largest = 1;
  for (const float value : values) {
    largest = std::max<double>(largest, value == std::rint(value) ? std::abs(value) : HUGE_VAL);
  }
  return {largest, 0};
}

std::vector<Bound> field_bounds(const Format& format) {
  std::vector<Bound> bounds;
  bounds.reserve(format.fields.size());
  for (const Field& field : format.fields) {
    bounds.push_back(field.type == FieldType::f16               ? Bound{kHalfSignificand, 1}
                     : field.levels.empty() || field.is_float() ? Bound()
                                                                : integer_bound(field.levels));
  }
  return bounds;
}

Bound bound(std::span<const Bound> of_fields, const Expression& nodes, int node) {
  const Node& n = nodes[node];
  if (n.kind == Kind::constant) return integer_bound({&n.constant, 1});
  if (n.kind == Kind::field) return of_fields[n.left];
  const Bound left = bound(of_fields, nodes, n.left);
  const Bound right = bound(of_fields, nodes, n.right);
  if (n.kind == Kind::multiply)
    return {left.significand * right.significand, left.halves + right.halves};
  return left.halves + right.halves == 0 ? Bound{left.significand + right.significand, 0} : Bound();
}

}  // namespace

bool is_moderate(const Format& format, int node) {
  return bound(field_bounds(format), format.value, node).significand <= kExactIntegers;
}

std::optional<Fusion> find_fusion(const Format& format, const Expression& nodes, int node) {
  const auto is_coarse = [&](int id) { return format.span(nodes, id) % kQuad == 0; };
  const auto is_sum = [](const Node& n) { return n.kind == Kind::add || n.kind == Kind::subtract; };
  // The fine factor and the coarse one, if the node is an exact product of such.
  const auto exact_factors = [&](int id) -> std::optional<std::pair<int, int>> {
    const Node& n = nodes[id];
    if (n.kind != Kind::multiply || is_coarse(n.left) == is_coarse(n.right) ||
        bound(field_bounds(format), nodes, id).significand > kExactIntegers) {
      return {};
    }
    return is_coarse(n.left) ? std::pair(n.right, n.left) : std::pair(n.left, n.right);
  };

  const Node& n = nodes[node];
  if (is_sum(n) && is_coarse(n.right)) {
    if (const auto product = exact_factors(n.left)) {
      return Fusion{product->first, product->second, n.right, false, n.kind == Kind::subtract};
    }
  } else if (const auto product = exact_factors(node)) {
    const Node& biased = nodes[product->first];
    if (is_sum(biased) && is_coarse(biased.right)) {
      return Fusion{biased.left, product->second, biased.right, true,
                    biased.kind == Kind::subtract};
    }
  }
  return {};
}

}  // namespace qj
