#include "runtime/files/checkpoint/layer.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <nlohmann/json.hpp>

#include "formats/arithmetic.hpp"
#include "formats/descriptor/field.hpp"

namespace qj {
namespace {

constexpr int kMostVariableDepth = 12;
constexpr std::int64_t kMostInputs = 1 << 20;
constexpr std::size_t kMostListedItems = 4;
constexpr std::size_t kMostTableItems = 1 << 12;
constexpr std::size_t kMostStateBytes = 1 << 16;
constexpr std::string_view kOptionPrefix = "option.";

std::uint64_t element_count(const StoredArray& array) {
  return 8 * array.bytes.size() / array.type->bits;
}

// Replaces each ${NAME} in `text`.
std::string filled_in(std::string text, const auto& replacement) {
  for (std::size_t start = 0; (start = text.find("${", start)) != std::string::npos;) {
    const std::size_t end = text.find('}', start);
    if (end == std::string::npos) fail(Fault::descriptor, "a scheme has a ${{ without its }}");
    const std::string value = replacement(text.substr(start + 2, end - start - 2));
    text.replace(start, end + 1 - start, value);
    start += value.size();
  }
  return text;
}

template <class Number>
Number parsed_number(std::string_view name, const std::string& text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0')
    fail(Fault::unsupported, "{} is {:.64}, but must be a number; check the config", name, text);
  return value;
}

}  // namespace

std::int64_t integer_element(const StoredArray& array, std::uint64_t index) {
  std::int64_t value = 0;
  std::memcpy(&value, &array.bytes[index * array.type->bits / 8], array.type->bits / 8);
  return value;
}

float float_of_bits(const ElementType& type, std::uint32_t bits) {
  static const std::map<std::string_view, Field> floats = {{"f32", {.type = FieldType::f32}},
                                                           {"f16", {.type = FieldType::f16}},
                                                           {"bf16", {.type = FieldType::bf16}},
                                                           {"e4m3", {.type = FieldType::e4m3}},
                                                           {"e5m2", {.type = FieldType::e5m2}}};
  const auto found = floats.find(type.field_type);
  if (found == floats.end())
    fail(Fault::descriptor, "a scheme computes with {}, which needs a `table`", type.name);
  return found->second.decode(bits, 0);
}

std::string Layer::array_name(const ArrayRule& rule, const Options& options,
                              const std::string& prefix) {
  return prefix + filled_in(rule.suffix, [&](const std::string& name) {
           return std::string(
               options[name.starts_with(kOptionPrefix) ? name.substr(kOptionPrefix.size()) : name]);
         });
}

Layer::Layer(const Scheme& scheme, const Options& options, const StoredArrays& arrays,
             const std::string& prefix)
    : scheme_(&scheme), options_(&options) {
  for (const auto& [name, rule] : scheme.arrays) {
    const std::string stored_name = array_name(rule, options, prefix);
    if (const auto found = arrays.find(stored_name); found != arrays.end()) {
      bind(name, rule, found->second);
    } else if (rule.role != ArrayRule::Role::groups) {
      fail(Fault::unsupported,
           "the config says {}, which needs an array '{}'; check that both are of one "
           "checkpoint",
           scheme.name, stored_name);
    }
  }
  const std::int64_t out = integer("out");
  const std::int64_t in = integer("in");
  std::uint64_t bits = 0;
  for (const auto& [name, array] : arrays_) {
    check_shape(scheme.arrays.at(name), *array);
    bits += 8 * array->bytes.size();
  }
  if (out <= 0 || in <= 0 || in > kMostInputs || experts() == 0 ||
      checked_size(checked_size(out, in), experts()) > bits) {
    fail(Fault::unsupported,
         "its arrays cannot hold [out, in] = [{}, {}], or `in` is over {}; check the config", out,
         in, kMostInputs);
  }
  std::tie(out_, in_) = std::pair(out, in);
  for (const auto& [name, rule] : scheme.arrays) {
    if (arrays_.contains(name) || !rule.required_when || !options.meet(*rule.required_when) ||
        integer("group") >= in)
      continue;
    fail(Fault::unsupported,
         "the config has {}, but '{}', with the group of each input, is missing; check that both "
         "are of one checkpoint",
         options.describe(*rule.required_when), array_name(rule, options, prefix));
  }
}

void Layer::bind(const std::string& name, const ArrayRule& rule, const StoredArray& array) {
  if (std::ranges::count(rule.types, array.type->name) == 0) {
    fail(Fault::unsupported,
         "'{}' holds {}, but the config says {}, which needs {}; check the config", array.name,
         array.type->name, scheme_->name, fmt::join(rule.types, " or "));
  }
  arrays_[name] = &array;
  // Experts are one more axis in front of each array.
  const bool is_stacked = !rule.shape.empty() && array.sizes.size() == rule.shape.size() + 1;
  if (is_stacked && name == scheme_->key) experts_ = array.sizes[0];
  for (std::size_t axis = 0; axis + (is_stacked ? 1 : 0) < array.sizes.size(); ++axis)
    facts_[fmt::format("{}.size{}", name, axis)] =
        std::to_string(array.sizes[axis + (is_stacked ? 1 : 0)]);
  facts_[name + ".bits"] = std::to_string(array.type->bits);
  facts_[name + ".type"] = array.type->name == "F8_E8M0"
                               ? R"(type = "power-of-two", bias = 127)"
                               : fmt::format(R"(type = "{}")", array.type->field_type);
  if (array.type->is_integer && element_count(array) <= kMostListedItems) {
    for (std::size_t i = 0; i < element_count(array); ++i)
      facts_[fmt::format("{}.item{}", name, i)] = std::to_string(integer_element(array, i));
  }
  if (rule.role != ArrayRule::Role::json) return;
  const std::string_view text(reinterpret_cast<const char*>(array.bytes.data()),
                              array.bytes.size());
  for (const auto& [key, value] :
       flattened(parse_json_object(text.substr(0, kMostStateBytes), array.name)))
    facts_.emplace(fmt::format("{}.{}", name, key), value);
}

// Axes of one are free to be there or not.
void Layer::check_shape(const ArrayRule& rule, const StoredArray& array) const {
  if (rule.shape.empty()) return;
  std::vector<std::int64_t> expected;
  if (experts_) expected.push_back(static_cast<std::int64_t>(*experts_));
  for (const Formula& size : rule.shape) expected.push_back(integer(size));
  const auto without_ones = [](const auto& sizes) {
    std::vector<std::int64_t> kept(sizes.begin(), sizes.end());
    std::erase(kept, 1);
    return kept;
  };
  if (without_ones(expected) == without_ones(array.sizes)) return;
  fail(Fault::unsupported,
       "'{}' has the shape [{}], but by the config it has [{}]; check that both are of one "
       "checkpoint",
       array.name, fmt::join(array.sizes, ", "), fmt::join(expected, ", "));
}

const StoredArray* Layer::find(std::string_view array) const {
  const auto found = arrays_.find(array);
  return found != arrays_.end() ? found->second : nullptr;
}

std::vector<float> Layer::table(std::string_view array) const {
  const StoredArray* stored = find(array);
  if (stored == nullptr || stored->type->bits < 8 || element_count(*stored) > kMostTableItems)
    fail(Fault::descriptor, "the scheme {} has no table '{}' of up to {} values", scheme_->name,
         array, kMostTableItems);
  std::vector<float> values(element_count(*stored));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = float_of_bits(*stored->type, integer_element(*stored, i));
  return values;
}

std::string Layer::fact(std::string_view name) const {
  if (name.starts_with(kOptionPrefix))
    return std::string(options()[name.substr(kOptionPrefix.size())]);
  const auto found = facts_.find(name);
  if (found == facts_.end())
    fail(Fault::unsupported, "the scheme {} needs {}, which this layer lacks; check the config",
         scheme_->name, name);
  return found->second;
}

float Layer::number(std::string_view name) const {
  return static_cast<float>(parsed_number<double>(name, fact(name)));
}

std::int64_t Layer::integer_of(const Formula& formula, int depth) const {
  std::vector<std::int64_t> values;
  for (const std::string& name : formula.names()) values.push_back(integer_of(name, depth));
  return formula.integer(values);
}

std::int64_t Layer::integer_of(std::string_view name, int depth) const {
  const auto found = scheme_->variables.find(name);
  if (found == scheme_->variables.end()) return parsed_number<std::int64_t>(name, fact(name));
  if (depth == kMostVariableDepth)
    fail(Fault::descriptor, "in the scheme {}, {} depends on itself", scheme_->name, name);
  const auto& [option, formulas] = found->second;
  auto chosen = formulas.find(options()[option]);
  if (chosen == formulas.end()) chosen = formulas.find("otherwise");
  if (chosen == formulas.end()) {
    fail(Fault::unsupported,
         "the scheme {} does not know {} = {:.64}; use another checkpoint, or add a scheme",
         scheme_->name, option, options()[option]);
  }
  return integer_of(chosen->second, depth + 1);
}

std::string Layer::descriptor() const {
  return filled_in(scheme_->descriptor, [&](const std::string& name) {
    if (find(name) != nullptr) return fmt::format("[{}]", fmt::join(table(name), ", "));
    return name.ends_with(".type") ? fact(name) : std::to_string(integer(Formula(name)));
  });
}

}  // namespace qj
