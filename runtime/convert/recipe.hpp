// The rule that gives each matrix of a model its format. docs/quantizing.md describes it.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/descriptor/format.hpp"

namespace qj {

// The values are those of qj_mix and qj_use.
enum class Mix { usual, pure, small, medium, large, experts };
enum class Use { layer, lookup, output };

// Wherever a format is null, the matrix keeps the one that it has.
struct Recipe {
  struct Rule {
    std::string pattern;
    FormatPtr format;
  };

  FormatPtr format;
  Mix mix = Mix::usual;
  std::vector<Rule> rules;
  std::optional<FormatPtr> fallback;

  // A format's name, or that with the suffix of a mix.
  static Recipe named(std::string_view name);
  // Never Mix::usual.
  Mix settled_mix() const;
};

struct ModelMatrix {
  std::string name;
  Use use = Use::layer;
  std::uint64_t out = 0;
  std::uint64_t in = 0;
  std::uint64_t experts = 1;
  bool takes_factor = true;  // its engine can multiply it by one
};

struct Choice {
  FormatPtr format;
  std::string reason;  // empty if it is what was asked for
  bool is_fallback = false;
  bool has_factor = false;
};

// Sentences about tensors, of which each is said once for all that it concerns.
class Remarks {
 public:
  void add(const std::string& tensor, const std::string& what) { tensors_[what].push_back(tensor); }
  std::string lines() const;

 private:
  std::map<std::string, std::vector<std::string>> tensors_;
};

// One for each matrix. What the user could not have expected goes into `warnings`.
std::vector<Choice> choose_formats(const Recipe& recipe, std::span<const ModelMatrix> matrices,
                                   Remarks& warnings);

std::uint64_t bytes_in(const Format& format, const ModelMatrix& matrix);

}  // namespace qj
