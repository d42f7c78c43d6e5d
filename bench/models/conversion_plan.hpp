// What becomes of each tensor of a model. All is decided, and refused, before a byte is written.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "io/model.hpp"
#include "models/format_rules.hpp"
#include "models/importance.hpp"

namespace jitbench {

struct Conversion {
  qj_tensor_info source;
  std::optional<Format> format;  // to write; none for bytes that are copied unread
  bool is_quantized_anew = false;
  std::span<const float> importance;
  std::uint32_t type = 0;
  std::uint64_t bytes = 0;
};

struct ConversionPlan {
  std::vector<Conversion> tensors;
  std::vector<std::string> descriptors;  // of the formats without a public id
};

// It points into `model` and `importance`, and notes fallbacks and omissions on stderr.
ConversionPlan plan_conversion(const quantjit::Gguf& model, FormatRules& rules,
                               const Importance& importance);

}  // namespace jitbench
