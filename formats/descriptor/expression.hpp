// The `value` of a descriptor: fields and constants under +, - and *, evaluated in binary32.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace qj {

struct Node {
  enum class Kind { constant, field, add, subtract, multiply };
  Kind kind = Kind::constant;
  int left = 0;  // for a field, its index
  int right = 0;
  float constant = 0;

  bool is_leaf() const { return kind == Kind::constant || kind == Kind::field; }
};

// Nodes in one pool, operands before their users.
class Expression {
 public:
  int add(const Node& node);
  int constant(float value) { return add({Node::Kind::constant, 0, 0, value}); }
  int product(std::span<const int> factors);

  const Node& operator[](int node) const { return nodes_[node]; }
  int size() const { return static_cast<int>(nodes_.size()); }

  // Without repeats, in order of appearance.
  std::vector<int> fields(int node) const;
  std::vector<int> factors(int node) const;
  float evaluate(int node, std::span<const float> field_values) const;
  std::string text(int node, std::span<const std::string> field_names) const;

 private:
  std::vector<Node> nodes_;
};

// The root is the last node. Throws an Error that gives the column of the mistake.
Expression parse_expression(std::string_view text, std::span<const std::string> field_names);

}  // namespace qj
