// The tensors of a GGUF file, or of all parts of a split one.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/files/gguf/type_resolver.hpp"
#include "runtime/ops/weights.hpp"

namespace qj {

struct GgufTensor {
  GgufRecord record;
  std::optional<Weights> stored;                     // its blocks, if they can be read
  std::shared_ptr<const Interleaving> interleaving;  // if they are woven together
  std::string problem;  // why there are none, or why they are not the whole weights
};

class GgufModel {
 public:
  GgufModel(const std::filesystem::path& path, TypeChoices choices);

  const std::vector<std::string>& part_paths() const { return part_paths_; }
  const std::vector<GgufTensor>& tensors() const { return tensors_; }
  const GgufMetadata& metadata() const { return *metadata_; }
  // Null if there is none.
  const GgufTensor* find(const std::string& name) const;
  // Of a tensor that has `stored`, in row-major order.
  static Weights blocks(const GgufTensor& tensor);
  // For these, `name` may end in kStoredSuffix.
  Weights weights(const std::string& name) const;
  FormatPtr format(const std::string& name) const;

 private:
  void add(const GgufHeader& header, const std::shared_ptr<const void>& owner,
           const std::string& origin, TypeResolver& types);
  void note_missing_steps(const GgufRotation& rotation);
  const GgufTensor& usable(const std::string& name) const;

  std::string origin_;
  std::shared_ptr<const GgufMetadata> metadata_;
  std::vector<std::string> part_paths_;
  std::vector<std::shared_ptr<const void>> parts_;
  std::vector<GgufTensor> tensors_;
  std::map<std::string, std::size_t> index_by_name_;
};

}  // namespace qj
