// A GGUF model or a safetensors checkpoint, named on the command line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "io/npy.hpp"
#include "io/settings.hpp"

namespace jitbench {

struct ModelSource {
  std::filesystem::path path;      // empty if the user named none
  std::vector<std::string> types;  // ID=FORMAT
};

struct Tensor {
  std::string name;
  Dimensions shape;  // (in), (out, in) or (experts, out, in)
  AnyWeights weights;
  std::int64_t gguf_type = -1;  // as the file has it
};

struct Model {
  std::vector<Tensor> tensors;  // those that are usable and not empty
  std::uint64_t unusable = 0;
  double share_of_experts = 1;  // that a token meets
};

bool is_checkpoint(const std::filesystem::path& path);
bool starts_as_gguf(const std::filesystem::path& path);
quantjit::Gguf open_gguf(const ModelSource& source);
// The name that gives a tensor's blocks, even if a factor or a rotation belongs to them.
std::string blocks_name(const qj_tensor_info& tensor);

// For checking and timing kernels, to which a tensor's blocks alone matter. Notes each tensor whose
// blocks cannot be read on stderr, and fails only if no other is left.
Model open_model(const ModelSource& source);
Tensor open_tensor(const ModelSource& source, const std::string& name);

// Every file that opening reads: the parts of a split model, and descriptors.
std::vector<std::filesystem::path> input_files(const ModelSource& source);

}  // namespace jitbench
