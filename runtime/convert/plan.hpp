// What becomes of each tensor of a model. All is decided, and refused, before a byte is written.
#pragma once

#include "runtime/convert/importance.hpp"
#include "runtime/convert/recipe.hpp"
#include "runtime/files/gguf/model.hpp"

namespace qj {

struct PlannedTensor {
  std::string name;
  Choice choice;  // with no format for bytes that are copied unread
  std::uint64_t weights = 0;
  std::uint64_t bytes = 0;

  // In a GGUF model. A tensor with a factor is followed by that in the file.
  const GgufTensor* source = nullptr;
  bool is_quantized_anew = false;
  std::vector<float> source_factors;  // that its values take in; empty if there are none
  std::vector<float> importance;
};

struct Plan {
  std::vector<PlannedTensor> tensors;
  std::string warnings;
  std::string choices;
  std::uint64_t bytes = 0;  // of the file, or of the matrices

  // For a GGUF model.
  std::unique_ptr<const GgufModel> model;
  std::string header;
  std::uint64_t alignment = kDefaultAlignment;
  bool carries_formats = false;
};

Plan plan_matrices(const Recipe& recipe, std::span<const ModelMatrix> matrices);
// `importance` may be empty.
Plan plan_gguf(const Recipe& recipe, const GgufModel& model,
               const std::filesystem::path& importance);

}  // namespace qj
