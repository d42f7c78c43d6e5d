// Arithmetic on named numbers: +, -, *, /, %, gcd(a, b), and parts(a, b) for a quotient rounded up.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace qj {

class Formula {
 public:
  // Throws Fault::descriptor, with the place of the mistake.
  explicit Formula(std::string_view text);

  const std::string& text() const { return text_; }
  // Both evaluations take a value for each of these.
  const std::vector<std::string>& names() const { return names_; }
  // Division rounds down. Throws on overflow, and on a division by zero.
  std::int64_t integer(std::span<const std::int64_t> values) const {
    return integer_at(root(), values);
  }
  // Each step is rounded to binary32.
  float number(std::span<const float> values) const { return number_at(root(), values); }

  // Whether it is a term of the name `first` plus a term of the names `others`.
  bool separates(std::string_view first, std::span<const std::string_view> others) const;

 private:
  class Parser;
  enum class Kind { constant, name, add, subtract, multiply, divide, remainder, gcd, parts };
  struct Term {
    Kind kind;
    int left = 0;  // a constant's value, or a name's index
    int right = 0;
  };

  int root() const { return static_cast<int>(terms_.size()) - 1; }
  std::int64_t integer_at(int index, std::span<const std::int64_t> values) const;
  float number_at(int index, std::span<const float> values) const;

  std::string text_;
  std::vector<Term> terms_;  // operands come before their users
  std::vector<std::string> names_;
};

}  // namespace qj
