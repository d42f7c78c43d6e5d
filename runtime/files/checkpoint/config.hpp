// What a checkpoint says of its quantization.
#pragma once

#include <vector>

#include "runtime/files/checkpoint/options.hpp"
#include "runtime/files/checkpoint/safetensors.hpp"

namespace qj {

struct QuantizationConfig {
  explicit QuantizationConfig(const Safetensors& files);

  std::string path;  // empty if the checkpoint has no config
  // One set for each kind of layer. Empty for a checkpoint that is not quantized.
  std::vector<Options> general;
  // For the layers that the config names, in place of those.
  std::map<std::string, Options, std::less<>> by_layer;
};

}  // namespace qj
