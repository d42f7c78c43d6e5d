// What a tensor's name, in a GGUF file or in transformers, says of how a model uses it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "runtime/files/gguf/model.hpp"

namespace qj {

enum class Role { other, value, joined_attention, query_or_key, attention_output, gate, up, down };

Role role_of(std::string_view name);
std::optional<std::uint64_t> layer_of(std::string_view name);

// A router, or a table of positions: small, and a model suffers much from rounding it.
bool steers_the_model(std::string_view name);

// Whether engines expect a tensor in its own type, or it steers the model.
bool stays_as_it_is(const GgufRecord& tensor);

// Which matrices llama.cpp multiplies by their NAME.scale. It refuses or ignores that of any other.
class ScaledMatrices {
 public:
  explicit ScaledMatrices(const GgufModel& model);
  bool contain(std::string_view name) const;

 private:
  bool experts_only_ = false;
};

}  // namespace qj
