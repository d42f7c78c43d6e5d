#include "jit/lower/factoring.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "jit/lower/fusion.hpp"

namespace qj {
namespace {

using Kind = Node::Kind;

constexpr int kShortestRun = 16;
constexpr float kLargestCodeStep = 0x1p12F;

class Factorer {
 public:
  Factorer(const Format& format, int group) : format_(format), nodes_(format.value) {
    factoring.run = group;
  }

  // Walks from a node down to the code, so it finds the last step first.
  bool descend(int node) {
    if (is_fine(node)) {
      factoring.code.insert(factoring.code.begin(), node);
      return true;
    }
    const Node& n = nodes_[node];
    if (n.is_leaf()) return false;
    for (const bool left : {true, false}) {
      const auto [side, rest] = left ? std::pair(n.left, n.right) : std::pair(n.right, n.left);
      if (is_coarse(side)) return take_step({n.kind, side, left}) && descend(rest);
      if (n.kind == Kind::multiply && is_sign(side)) {
        factoring.code.push_back(side);
        return descend(rest);
      }
    }
    return false;
  }

  Factoring factoring;

 private:
  bool is_coarse(int node) const { return format_.span(nodes_, node) % kShortestRun == 0; }
  bool is_fine(int node) const {
    const std::vector<int> fields = nodes_.fields(node);
    return !fields.empty() && std::ranges::none_of(fields, [&](int field) {
      return format_.fields[field].span % kShortestRun == 0;
    });
  }

  // A sign commutes with every rounding.
  bool is_sign(int node) const {
    const std::vector<int> fields = nodes_.fields(node);
    if (fields.size() != 1) return false;
    const std::vector<float>& levels = format_.fields[fields[0]].levels;
    return levels.size() == 2 && std::ranges::all_of(levels, [&](float level) {
             return std::abs(nodes_.evaluate(node, std::vector(format_.fields.size(), level))) == 1;
           });
  }

  // A sum may leave the range of floats only where the result does: at its last factor, or later.
  bool take_step(const Factoring::Step& step) {
    if (step.kind != Kind::multiply && !factoring.code.empty()) return false;
    const auto multiplies = [](const Factoring::Step& later) {
      return later.kind == Kind::multiply;
    };
    if (std::ranges::any_of(factoring.steps, multiplies)) {
      if (has_inner_step_ || !is_moderate(format_, step.node)) return false;
      has_inner_step_ = true;
    }
    factoring.steps.insert(factoring.steps.begin(), step);
    factoring.run = std::gcd(factoring.run, format_.span(nodes_, step.node));
    return true;
  }

  const Format& format_;
  const Expression& nodes_;
  bool has_inner_step_ = false;
};

}  // namespace

bool Factoring::adds() const {
  return std::ranges::any_of(steps, [](const Step& step) { return step.kind != Kind::multiply; });
}

std::optional<Factoring> find_factoring(const Format& format, int group) {
  // Where the exact kernel also serves i8, every batch size must give the same bits.
  if (!format.integer_form || group % kShortestRun != 0) return {};
  const float step = format.integer_form->step;
  if (step > kLargestCodeStep || step < 1 / kLargestCodeStep) return {};
  Factorer factorer(format, group);
  if (!factorer.descend(format.root()) || factorer.factoring.steps.empty()) return {};
  return std::move(factorer.factoring);
}

}  // namespace qj
