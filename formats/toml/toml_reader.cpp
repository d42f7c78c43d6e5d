#include "formats/toml/toml_reader.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "formats/toml/toml_limits.hpp"
#include "runtime/system/environment.hpp"

namespace qj {
namespace {

// Each item of a list holds its key's name, so a long one must not be repeated in full.
constexpr std::size_t kShownKeyBytes = 80;

}  // namespace

void TomlValue::raise(const std::string& problem) const {
  const toml::source_region& where = node_->source();
  fail(Fault::descriptor, "{}:{}: {}{}", where.path ? *where.path : "", where.begin.line,
       key_.empty() ? "" : key_ + ": ", problem);
}

std::int64_t TomlValue::integer(std::int64_t low, std::int64_t high) const {
  const auto value = node_->value_exact<std::int64_t>();
  if (!value || *value < low || *value > high) {
    reject("must be an integer from {} to {}{}", low, high,
           value ? fmt::format(", not {}", *value) : ", without quotes or a decimal point");
  }
  return *value;
}

float TomlValue::number() const {
  const auto value = static_cast<float>(node_->value<double>().value_or(NAN));
  if (!std::isfinite(value)) reject("must be a finite binary32 number");
  return value;
}

std::string TomlValue::text() const {
  if (!is_text()) reject("must be a string in quotes");
  return node_->as_string()->get();
}

std::size_t TomlValue::choice(std::span<const char* const> options) const {
  const auto found = std::find(options.begin(), options.end(), lower_case(text()));
  if (found == options.end())
    reject("'{}' is unknown; use {}", text(), fmt::join(options.begin(), options.end(), ", "));
  return found - options.begin();
}

std::vector<TomlValue> TomlValue::items(std::size_t most) const {
  if (!is_list()) reject("must be a list in [ ]");
  const toml::array& list = *node_->as_array();
  if (list.empty() || list.size() > most) {
    reject("must have 1 to {} items, not {}", most, list.size());
  }
  std::vector<TomlValue> items;
  for (const toml::node& item : list) {
    items.emplace_back(item, fmt::format("{}[{}]", key_, items.size()));
  }
  return items;
}

const toml::table& TomlValue::table() const {
  if (!node_->is_table()) reject("must be a table such as {{ key = value }}");
  return *node_->as_table();
}

std::vector<std::string> TomlValue::keys() const {
  std::vector<std::string> keys;
  for (const auto& entry : table()) keys.emplace_back(entry.first.str());
  return keys;
}

void TomlValue::allow_keys(std::initializer_list<std::string_view> keys) const {
  for (const std::string& key : this->keys()) {
    if (std::ranges::find(keys, key) == keys.end()) {
      at(key).reject("unknown key; the keys here are {}",
                     fmt::join(keys.begin(), keys.end(), ", "));
    }
  }
}

std::optional<TomlValue> TomlValue::find(std::string_view key) const {
  const toml::node* node = table().get(key);
  if (node == nullptr) return {};
  return TomlValue(
      *node, fmt::format("{}{}{}{}", key_, key_.empty() ? "" : ".", key.substr(0, kShownKeyBytes),
                         key.size() > kShownKeyBytes ? "..." : ""));
}

TomlValue TomlValue::at(std::string_view key) const {
  std::optional<TomlValue> found = find(key);
  if (!found) reject("the key '{}' is missing; add it", key);
  return *found;
}

std::int64_t TomlValue::integer_or(std::string_view key, std::int64_t absent, std::int64_t low,
                                   std::int64_t high) const {
  const std::optional<TomlValue> found = find(key);
  return found ? found->integer(low, high) : absent;
}

toml::table parse_toml(std::string_view text, const std::string& origin) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail(Fault::descriptor, "{}:1: the file is UTF-16; save it as UTF-8", origin);
  }
  check_toml_limits(text, origin);
  try {
    return toml::parse(text, std::string_view(origin));
  } catch (const toml::parse_error& error) {
    fail(Fault::descriptor, "{}:{}: not valid TOML: {}", origin, error.source().begin.line,
         error.description());
  }
}

}  // namespace qj
