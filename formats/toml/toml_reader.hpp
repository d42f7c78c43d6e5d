// Typed access to TOML whose every error names the file, the line and the key.
#pragma once

#include <toml++/toml.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/error.hpp"

namespace qj {

class TomlValue {
 public:
  TomlValue(const toml::node& node, std::string key) : node_(&node), key_(std::move(key)) {}

  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> problem, Args&&... args) const {
    raise(fmt::format(problem, std::forward<Args>(args)...));
  }

  std::int64_t integer(std::int64_t low, std::int64_t high) const;
  float number() const;
  std::string text() const;
  // The index of the text among `options`.
  std::size_t choice(std::span<const char* const> options) const;
  std::size_t choice(std::initializer_list<const char*> options) const {
    return choice(std::span(options));
  }
  bool is_text() const { return node_->is_string(); }
  bool is_table() const { return node_->is_table(); }
  bool is_list() const { return node_->is_array(); }
  std::vector<TomlValue> items(std::size_t most) const;

  void allow_keys(std::initializer_list<std::string_view> keys) const;
  std::vector<std::string> keys() const;
  std::optional<TomlValue> find(std::string_view key) const;
  TomlValue at(std::string_view key) const;
  std::int64_t integer_or(std::string_view key, std::int64_t absent, std::int64_t low,
                          std::int64_t high) const;

 private:
  [[noreturn]] void raise(const std::string& problem) const;
  const toml::table& table() const;

  const toml::node* node_;
  std::string key_;
};

// `origin` names the text in errors.
toml::table parse_toml(std::string_view text, const std::string& origin);

}  // namespace qj
