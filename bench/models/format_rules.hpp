// Which format the user wants for each matrix of a model.
#pragma once

#include <optional>
#include <regex>
#include <string>
#include <vector>

#include "io/settings.hpp"

namespace jitbench {

double bits_per_weight(const Format& format, std::uint64_t in);

class FormatRules {
 public:
  // Each of `patterns` is REGEX=FORMAT. `fallback` may be empty.
  FormatRules(const std::string& format, const std::vector<std::string>& patterns,
              const std::string& fallback);

  // Nothing if it is to keep its format.
  std::optional<Format> wanted_for(const std::string& tensor);
  // The same, for rows that `wanted` cannot hold.
  std::optional<Format> fallback_for(const Format& wanted, std::uint64_t in) const;
  bool dequantizes() const;
  void require_all_used() const;
  std::vector<std::filesystem::path> descriptor_files() const { return named_; }

 private:
  struct Rule {
    std::string text;
    std::regex pattern;
    std::optional<Format> format;
    bool is_used = false;
  };

  std::optional<Format> find_target(const std::string& name_or_path);

  std::vector<std::filesystem::path> named_;
  std::optional<Format> otherwise_;
  std::vector<Rule> rules_;
  std::optional<std::optional<Format>> fallback_;  // if the user gave one, which may be to keep
};

}  // namespace jitbench
