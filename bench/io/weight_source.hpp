// The WEIGHTS of a command line: a tensor of a GGUF model, or a file of raw blocks.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/input_file.hpp"
#include "io/model.hpp"
#include "io/npy.hpp"

namespace jitbench {

struct WeightSource {
  ModelSource file;
  // For a model:
  std::optional<std::string> tensor;
  std::optional<std::uint64_t> expert;
  // For raw blocks:
  std::string format;
  std::uint64_t n = 0;
  std::uint64_t k = 0;
  std::optional<Order> order;
};

struct OpenWeights {
  InputFile raw_file;
  AnyWeights weights;
  Dimensions shape;
};

OpenWeights open_weights(const WeightSource& source);
std::vector<std::filesystem::path> input_files(const WeightSource& source);

}  // namespace jitbench
