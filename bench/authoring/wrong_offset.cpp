#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <regex>
#include <sstream>

#include "authoring/block_edits.hpp"
#include "authoring/causes.hpp"

namespace jitbench {
namespace {

// A descriptor's text, split around its `value`.
struct ValueText {
  std::string before;
  std::string value;
  std::string after;

  // The same bytes under another `value`; nothing if that is not valid, as when it is too long.
  std::optional<AnyWeights> reread(const AnyWeights& row_major, const std::string& other) const {
    try {
      return AnyWeights(Format::parse(before + other + after), Order::row_major,
                        {row_major.out(), row_major.in()}, row_major.bytes());
    } catch (const quantjit::Error&) {
      return {};
    }
  }
};

std::optional<ValueText> find_value(const std::string& text) {
  constexpr std::size_t kLongestLead = 80;  // std::regex recurses on each character
  const std::regex lead(R"(^\s*["']?value["']?\s*=\s*["']+)");
  std::istringstream lines(text);
  std::size_t line_start = 0;
  for (std::string line; std::getline(lines, line); line_start += line.size() + 1) {
    const std::string start = line.substr(0, kLongestLead);
    std::smatch match;
    if (!std::regex_search(start, match, lead)) continue;
    const std::size_t first = line_start + match.length();
    const std::size_t end = text.find_first_of("\"'", first);
    return ValueText{text.substr(0, first), text.substr(first, end - first), text.substr(end)};
  }
  return {};
}

std::string sum_text(const std::string& name, double offset) {
  if (offset == 0) return name;
  return fmt::format("{} {} {}", name, offset < 0 ? '-' : '+', std::abs(offset));
}

std::string with_offset(const std::string& value, const std::string& name, double offset) {
  return std::regex_replace(value, std::regex(fmt::format(R"(\b{}\b)", name)),
                            fmt::format("({})", sum_text(name, offset)));
}

// As an author would write it: in the number that follows the field, if there is one.
std::string with_offset_folded(const std::string& value, const std::string& name, double offset) {
  std::smatch match;
  const std::regex sum(fmt::format(R"(\b{}\s*([-+])\s*([0-9]{{1,9}}(\.[0-9]{{0,9}})?))", name));
  if (!std::regex_search(value, match, sum)) return with_offset(value, name, offset);
  return match.prefix().str() + sum_text(name, std::stod(match.str(1) + match.str(2)) + offset) +
         match.suffix().str();
}

// Values are linear in a field that `value` uses once, so each gives an estimate. 0 if none does.
double estimate_offset(const std::vector<float>& given, const std::vector<float>& raised_by_one,
                       const Reference& reference) {
  std::vector<double> estimates;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const double at_zero = given[i];
    const double estimate = (reference.values()[i] - at_zero) / (raised_by_one[i] - at_zero);
    if (std::isfinite(estimate)) estimates.push_back(estimate);
  }
  if (estimates.empty()) return 0;
  const auto median = estimates.begin() + std::ssize(estimates) / 2;
  std::ranges::nth_element(estimates, median);
  return std::round(2 * *median) / 2;
}

}  // namespace

std::string diagnose_wrong_offset(const AnyWeights& row_major, const Reference& reference) {
  const Format format = row_major.format();
  const std::optional<ValueText> text = find_value(format.info().descriptor);
  if (!text) return {};
  const AnyWeights sample = first_weights(row_major);
  const std::vector<float> given = stored_values(sample);
  for (const quantjit::Field& field : quantjit::Field::all_of(format)) {
    const std::string name = field.info().name;
    const auto raised = text->reread(sample, with_offset(text->value, name, 1));
    const double offset = raised ? estimate_offset(given, stored_values(*raised), reference) : 0;
    if (offset == 0) continue;
    for (const std::string& value :
         {with_offset_folded(text->value, name, offset), with_offset(text->value, name, offset)}) {
      const auto mended = text->reread(row_major, value);
      if (!mended || !reference.matches(stored_values(*mended))) continue;
      return fmt::format(
          "wrong offset of {}: the values match with {} in its place\nTry: value = \"{}\"", name,
          sum_text(name, offset), std::regex_replace(value, std::regex(R"(\\?\s+)"), " "));
    }
  }
  return {};
}

}  // namespace jitbench
