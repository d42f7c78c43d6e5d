#include "formats/descriptor/expression.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "formats/error.hpp"

namespace qj {
namespace {

using Kind = Node::Kind;

constexpr std::size_t kMaxLength = 512;

class Parser {
 public:
  Parser(std::string_view text, std::span<const std::string> names) : text_(text), names_(names) {}

  Expression parse() {
    sum();
    if (peek() != '\0' || position_ < text_.size()) reject("expected +, - or *");
    return expression_;
  }

 private:
  int sum() {
    int left = product();
    while (peek() == '+' || peek() == '-') {
      const Kind kind = text_[position_++] == '+' ? Kind::add : Kind::subtract;
      left = expression_.add({kind, left, product()});
    }
    return left;
  }

  int product() {
    int left = operand();
    while (accept('*')) left = expression_.add({Kind::multiply, left, operand()});
    return left;
  }

  int operand() {
    if (accept('-')) return expression_.add({Kind::multiply, expression_.constant(-1), operand()});
    if (accept('(')) {
      const int inner = sum();
      if (!accept(')')) reject("expected +, -, * or a closing parenthesis");
      return inner;
    }
    return std::isdigit(peek()) != 0 || peek() == '.' ? number() : field();
  }

  int number() {
    float value = 0;
    const auto [end, error] =
        std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
    if (error != std::errc()) reject("expected a number that fits binary32");
    position_ = end - text_.data();
    return expression_.constant(value);
  }

  int field() {
    std::size_t end = position_;
    while (end < text_.size() && (std::isalnum(at(end)) != 0 || at(end) == '_')) ++end;
    const std::string_view name = text_.substr(position_, end - position_);
    if (name.empty()) reject("expected a field, a number or an opening parenthesis");
    const auto found = std::ranges::find(names_, name);
    if (found == names_.end()) reject(fmt::format("'{}' is not a field; add it to [field]", name));
    position_ = end;
    return expression_.add({Kind::field, static_cast<int>(found - names_.begin())});
  }

  int at(std::size_t index) const { return static_cast<unsigned char>(text_[index]); }

  int peek() {
    while (position_ < text_.size() && std::isspace(at(position_)) != 0) ++position_;
    return position_ < text_.size() ? at(position_) : '\0';
  }

  bool accept(char symbol) {
    if (peek() != symbol) return false;
    ++position_;
    return true;
  }

  [[noreturn]] void reject(std::string_view problem) const {
    if (position_ < text_.size() && at(position_) > 127) {
      problem = "it is not ASCII; retype pasted spaces, dashes and multiplication signs";
    }
    fail(Fault::descriptor, "at character {}: {}", position_ + 1, problem);
  }

  std::string_view text_;
  std::span<const std::string> names_;
  std::size_t position_ = 0;
  Expression expression_;
};

}  // namespace

int Expression::add(const Node& node) {
  nodes_.push_back(node);
  return size() - 1;
}

int Expression::product(std::span<const int> factors) {
  if (factors.empty()) return constant(1);
  int result = factors[0];
  for (const int factor : factors.subspan(1)) result = add({Kind::multiply, result, factor});
  return result;
}

std::vector<int> Expression::fields(int node) const {
  const Node& n = nodes_[node];
  if (n.kind == Kind::constant) return {};
  if (n.kind == Kind::field) return {n.left};
  std::vector<int> found = fields(n.left);
  for (const int field : fields(n.right)) {
    if (std::ranges::find(found, field) == found.end()) found.push_back(field);
  }
  return found;
}

std::vector<int> Expression::factors(int node) const {
  const Node& n = nodes_[node];
  if (n.kind != Kind::multiply) return {node};
  std::vector<int> found = factors(n.left);
  std::ranges::copy(factors(n.right), std::back_inserter(found));
  return found;
}

float Expression::evaluate(int node, std::span<const float> field_values) const {
  const Node& n = nodes_[node];
  if (n.is_leaf()) return n.kind == Kind::field ? field_values[n.left] : n.constant;
  const float left = evaluate(n.left, field_values);
  const float right = evaluate(n.right, field_values);
  if (n.kind == Kind::multiply) return left * right;
  return n.kind == Kind::add ? left + right : left - right;
}

std::string Expression::text(int node, std::span<const std::string> field_names) const {
  const Node& n = nodes_[node];
  if (n.is_leaf()) {
    return n.kind == Kind::field ? field_names[n.left] : fmt::format("{}", n.constant);
  }
  const auto operand = [&](int child, bool on_right) {
    const bool child_is_sum = !nodes_[child].is_leaf() && nodes_[child].kind != Kind::multiply;
    const bool enclose = n.kind == Kind::multiply
                             ? child_is_sum || (on_right && !nodes_[child].is_leaf())
                             : child_is_sum && on_right;
    return enclose ? "(" + text(child, field_names) + ")" : text(child, field_names);
  };
  const char symbol = n.kind == Kind::multiply ? '*' : n.kind == Kind::add ? '+' : '-';
  return fmt::format("{} {} {}", operand(n.left, false), symbol, operand(n.right, true));
}

Expression parse_expression(std::string_view text, std::span<const std::string> field_names) {
  if (text.size() > kMaxLength) {
    fail(Fault::descriptor, "it has {} characters; the limit is {}", text.size(), kMaxLength);
  }
  return Parser(text, field_names).parse();
}

}  // namespace qj
