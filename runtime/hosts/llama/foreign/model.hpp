// A model with foreign tensors, as the library reads it.
#pragma once

#include <map>
#include <memory>
#include <quantjit/quantjit.hpp>

#include "abi/structs.hpp"

namespace quantjit::llama {

inline constexpr const char* kQuantizeAgain =
    "give that tensor one of ggml's types, as with `jitbench quantize --format keep --tensor "
    "NAME=q8_0`";

class ForeignModel {
 public:
  // It follows QUANTJIT_TYPES, and says which other ids it took for a fork's.
  explicit ForeignModel(const std::string& path);

  // The one that this thread is loading, or null. A load names its tensors, but not their file.
  static std::shared_ptr<const ForeignModel>& loading();
  static void end_load();

  bool has_part(const std::string& path) const;
  // These throw, with the reason, if the model has no such tensor that can be read.
  Format format(std::string_view tensor) const;
  AnyWeights weights(const Tensor& tensor) const;
  // For weights that have been copied: their pages no longer count as this process's memory.
  void release(const Tensor& tensor) const;

 private:
  const qj_tensor_info& info(std::string_view tensor) const;

  Gguf file_;
  std::map<std::string, qj_tensor_info, std::less<>> tensors_;
};

// That of a foreign tensor that is being loaded. Throws if none is.
const ForeignModel& model_of(const Tensor& tensor);

}  // namespace quantjit::llama
