// How the arrays of a kind of checkpoint become the fields of a format. docs/checkpoints.md defines
// the language.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "runtime/files/checkpoint/formula.hpp"
#include "runtime/files/checkpoint/options.hpp"

namespace qj {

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
  std::optional<Formula> fixed_code;
  Choices fixed_when;
  std::optional<Choices> required_when;  // for groups
};

struct Scheme {
  std::string name;
  Choices when;
  bool is_alternative = false;  // read beside the one of its file that the options choose
  std::string problem;          // with its file; if there is one, the rest is not to be used
  Choices allowed;
  std::set<std::string> accepted;
  std::string key;  // the array that marks a layer
  std::string layer_suffix = ".weight";
  std::set<std::string> ignored_arrays;
  std::map<std::string, Variable, std::less<>> variables;
  std::map<std::string, ArrayRule, std::less<>> arrays;
  std::map<std::string, Formula, std::less<>> fields;
  std::string descriptor;

  // Throws unless it is sound, and knows what all the options mean.
  void check(const Options& options, const std::string& origin) const;
};

// Those in the `schemes` folders of QUANTJIT_FORMAT_PATH, and then the built-in ones. A broken
// one keeps its place, so that no later one reads its checkpoints.
std::vector<Scheme> all_schemes();

}  // namespace qj
