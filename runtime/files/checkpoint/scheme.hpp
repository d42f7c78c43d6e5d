// How the arrays of a kind of checkpoint become the fields of a format. docs/checkpoints.md defines
// the language.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "runtime/files/checkpoint/formula.hpp"
#include "runtime/files/checkpoint/json.hpp"

namespace qj {

// Stands for an option that is absent or null.
inline constexpr std::string_view kNoOption = "none";
std::string_view option_of(const Options& options, std::string_view name);

struct Variable {
  std::string option;  // that chooses among the formulas; empty if there is one
  std::map<std::string, Formula, std::less<>> formulas;
};

struct ArrayRule {
  enum class Role { elements, table, json, groups };

  std::string suffix;
  Role role = Role::elements;
  std::vector<std::string> types;
  std::vector<Formula> shape;
  Formula index{"0"};
  Formula bit{"0"};
  std::optional<Formula> width;
  std::string table;
  std::optional<Formula> ambiguous_code;
};

struct Scheme {
  using Choices = std::map<std::string, std::vector<std::string>>;

  std::string name;
  Choices when;
  Choices allowed;
  std::set<std::string> accepted;
  std::string key;  // the array that marks a layer
  std::string layer_suffix = ".weight";
  std::set<std::string> ignored_arrays;
  std::map<std::string, Variable, std::less<>> variables;
  std::map<std::string, ArrayRule, std::less<>> arrays;
  std::map<std::string, Formula, std::less<>> fields;
  std::string descriptor;

  bool is_for(const Options& options) const;
  // Throws Fault::unsupported, naming the option, unless it knows what all of them mean.
  void check(const Options& options, const std::string& origin) const;
};

// Those in the `schemes` folders of QUANTJIT_FORMAT_PATH, and then the built-in ones.
std::vector<Scheme> all_schemes();

}  // namespace qj
