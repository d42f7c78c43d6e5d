// A scheme, applied to the arrays of one layer.
#pragma once

#include "runtime/files/checkpoint/safetensors.hpp"
#include "runtime/files/checkpoint/scheme.hpp"

namespace qj {

class Layer {
 public:
  // Throws Fault::unsupported if the arrays under `prefix` are not what the scheme says. It keeps
  // references to its arguments.
  Layer(const Scheme& scheme, const Options& options, const StoredArrays& arrays,
        const std::string& prefix);

  // The name of an array of the layer under `prefix`.
  static std::string array_name(const ArrayRule& rule, const Options& options,
                                const std::string& prefix);

  const Scheme& scheme() const { return *scheme_; }
  const Options& options() const { return *options_; }
  std::uint64_t out() const { return out_; }
  std::uint64_t in() const { return in_; }
  std::uint64_t experts() const { return experts_.value_or(1); }
  bool has_experts() const { return experts_.has_value(); }
  std::string descriptor() const;

  // By the scheme's name for it; null if the layer has none.
  const StoredArray* find(std::string_view array) const;
  const std::map<std::string, const StoredArray*, std::less<>>& arrays() const { return arrays_; }
  std::vector<float> table(std::string_view array) const;
  std::int64_t integer(std::string_view name) const { return integer_of(name, 0); }
  std::int64_t integer(const Formula& formula) const { return integer_of(formula, 0); }
  float number(std::string_view name) const;

 private:
  void bind(const std::string& name, const ArrayRule& rule, const StoredArray& array);
  void check_shape(const ArrayRule& rule, const StoredArray& array) const;
  std::int64_t integer_of(const Formula& formula, int depth) const;
  std::int64_t integer_of(std::string_view name, int depth) const;
  // Of anything but a variable.
  std::string fact(std::string_view name) const;

  const Scheme* scheme_;
  const Options* options_;
  std::map<std::string, const StoredArray*, std::less<>> arrays_;
  FlatJson facts_;  // such as "scales.bits"
  std::optional<std::uint64_t> experts_;
  std::uint64_t out_ = 0;
  std::uint64_t in_ = 0;
};

// Element `index` of an array of integers; unsigned unless it has 64 bits.
std::int64_t integer_element(const StoredArray& array, std::uint64_t index);
// Throws unless the type is one of floats that a descriptor has.
float float_of_bits(const ElementType& type, std::uint32_t bits);

}  // namespace qj
