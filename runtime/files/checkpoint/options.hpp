// What a config says of one kind of layer.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/files/checkpoint/json.hpp"
#include "runtime/system/environment.hpp"

namespace qj {

// Stands for an option that is absent or null.
inline constexpr std::string_view kNoOption = "none";

// Options, each with some of its values.
using Choices = std::map<std::string, std::vector<std::string>>;

struct Options {
  FlatJson own;
  // With the other kinds. It may list every layer of a model, so it is never copied.
  std::shared_ptr<const FlatJson> shared = std::make_shared<FlatJson>();

  std::string_view operator[](std::string_view name) const {
    for (const FlatJson* part : {&own, shared.get()}) {
      if (const auto found = part->find(name); found != part->end()) return found->second;
    }
    return kNoOption;
  }

  bool is_among(std::string_view name, const std::vector<std::string>& values) const {
    return std::ranges::count(values, (*this)[name], lower_case) != 0;
  }

  bool meet(const Choices& choices) const {
    return std::ranges::all_of(choices,
                               [&](const auto& rule) { return is_among(rule.first, rule.second); });
  }

  // For a message: those of them that are set.
  std::string describe(const Choices& choices) const {
    std::string text;
    for (const auto& [name, values] : choices) {
      if ((*this)[name] == kNoOption) continue;
      text += (text.empty() ? "" : ", ") + name + " = " + std::string((*this)[name].substr(0, 64));
    }
    return text;
  }
};

}  // namespace qj
