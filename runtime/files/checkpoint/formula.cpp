#include "runtime/files/checkpoint/formula.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>

#include "formats/arithmetic.hpp"

namespace qj {

class Formula::Parser {
 public:
  explicit Parser(Formula& formula) : formula_(formula), rest_(formula.text_) {}

  void parse() {
    if (rest_.size() > kMostCharacters) reject("it is too long");
    sum();
    if (peek() != '\0' || !rest_.empty()) reject("an operator is missing");
  }

 private:
  static constexpr std::size_t kMostCharacters = 256;

  [[noreturn]] void reject(std::string_view problem) const {
    fail(Fault::descriptor, "{} at column {} of '{}'", problem,
         formula_.text_.size() - rest_.size() + 1, formula_.text_.substr(0, kMostCharacters));
  }
  char peek() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.empty() ? '\0' : rest_[0];
  }
  bool take(char symbol) {
    if (peek() != symbol) return false;
    rest_.remove_prefix(1);
    return true;
  }
  int add(const Term& term) {
    formula_.terms_.push_back(term);
    return formula_.root();
  }
  int sum_before(char symbol) {
    const int result = sum();
    if (!take(symbol)) reject(fmt::format("'{}' is missing", symbol));
    return result;
  }

  int sum() {
    for (int left = product();;) {
      const Kind kind = take('+') ? Kind::add : take('-') ? Kind::subtract : Kind::constant;
      if (kind == Kind::constant) return left;
      left = add({kind, left, product()});
    }
  }

  int product() {
    for (int left = factor();;) {
      const Kind kind = take('*')   ? Kind::multiply
                        : take('/') ? Kind::divide
                        : take('%') ? Kind::remainder
                                    : Kind::constant;
      if (kind == Kind::constant) return left;
      left = add({kind, left, factor()});
    }
  }

  int factor() {
    if (take('(')) return sum_before(')');
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, [](unsigned char c) {
                                  return std::isalnum(c) != 0 || c == '_' || c == '.';
                                }));
    if (word.empty()) reject("a name or a number is missing");
    if (std::isdigit(word[0]) != 0) return constant(word);
    rest_.remove_prefix(word.size());
    if (take('(')) {
      if (word != "gcd" && word != "parts") reject("the functions are gcd and parts");
      return add({word == "gcd" ? Kind::gcd : Kind::parts, sum_before(','), sum_before(')')});
    }
    std::vector<std::string>& names = formula_.names_;
    if (std::ranges::count(names, word) == 0) names.emplace_back(word);
    return add({Kind::name, static_cast<int>(std::ranges::find(names, word) - names.begin())});
  }

  int constant(std::string_view word) {
    int value = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
    if (error != std::errc() || end != word.end()) reject("numbers are whole, and below 2^31");
    rest_.remove_prefix(word.size());
    return add({Kind::constant, value});
  }

  Formula& formula_;
  std::string_view rest_;
};

Formula::Formula(std::string_view text) : text_(text) { Parser(*this).parse(); }

std::int64_t Formula::integer_at(int index, std::span<const std::int64_t> values) const {
  const auto [kind, left, right] = terms_[index];
  if (kind == Kind::constant) return left;
  if (kind == Kind::name) return values[left];
  const std::int64_t a = integer_at(left, values);
  const std::int64_t b = integer_at(right, values);
  std::int64_t result = 0;
  if (kind == Kind::add && !__builtin_add_overflow(a, b, &result)) return result;
  if (kind == Kind::subtract && !__builtin_sub_overflow(a, b, &result)) return result;
  if (kind == Kind::multiply && !__builtin_mul_overflow(a, b, &result)) return result;
  if (kind <= Kind::multiply || a < 0 || b <= 0)
    fail(Fault::unsupported, "'{}' cannot be worked out for {} and {}; check the config", text_, a,
         b);
  if (kind == Kind::gcd) return std::gcd(a, b);
  return kind == Kind::divide ? a / b : kind == Kind::remainder ? a % b : ceil_div(a, b);
}

float Formula::number_at(int index, std::span<const float> values) const {
  const auto [kind, left, right] = terms_[index];
  if (kind == Kind::constant) return static_cast<float>(left);
  if (kind == Kind::name) return values[left];
  const float a = number_at(left, values);
  const float b = number_at(right, values);
  switch (kind) {
    case Kind::add: return a + b;
    case Kind::subtract: return a - b;
    case Kind::multiply: return a * b;
    case Kind::divide: return a / b;
    default: fail(Fault::descriptor, "'{}' is of floats, which have only +, -, * and /", text_);
  }
}

bool Formula::separates(std::string_view first, std::span<const std::string_view> others) const {
  struct Use {
    bool first;
    bool others;
    bool is_separate;

    bool is_constant() const { return !first && !others; }
  };
  std::vector<Use> uses;
  for (const auto& [kind, left, right] : terms_) {
    if (kind <= Kind::name) {
      const std::string_view name = kind == Kind::name ? names_[left] : std::string_view();
      uses.push_back({name == first, std::ranges::count(others, name) != 0, true});
      continue;
    }
    const Use a = uses[left];
    const Use b = uses[right];
    const bool is_linear =
        kind < Kind::multiply || (kind == Kind::multiply && (a.is_constant() || b.is_constant()));
    Use& use = uses.emplace_back(Use{a.first || b.first, a.others || b.others, false});
    use.is_separate = !use.first || !use.others || (is_linear && a.is_separate && b.is_separate);
  }
  return uses.back().is_separate;
}

}  // namespace qj
