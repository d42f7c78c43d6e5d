#include "runtime/files/gguf/missing_steps.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace qj {
namespace {

// A vector as long as a row is a parameter of its own, as in Gemma 4's router. `NAME.input_scale`
// is none of the weight's business either: it serves engines that round x to 4 or 8 bits.
bool is_factor_of(const GgufRecord& record, const GgufRecord& scale) {
  const bool is_vector = scale.out == 1 && scale.experts == 1;
  return !is_vector || scale.in == record.experts || scale.in != record.in;
}

// Keys that name no tensor may be of a later version, so any matrix could be meant.
bool is_rotated(const GgufRecord& record, const GgufRotation& rotation) {
  if (rotation.is_stated && rotation.weights.empty()) return record.dimensions > 1;
  return rotation.weights.contains(record.name) || rotation.embeddings.contains(record.name);
}

}  // namespace

std::string scale_name_of(const std::string& name) {
  constexpr std::string_view kWeight = ".weight";
  return name.ends_with(kWeight) ? name.substr(0, name.size() - kWeight.size()) + ".scale" : "";
}

std::string describe_missing_steps(const GgufRecord& record, const GgufRecord* scale,
                                   const GgufRotation& rotation) {
  std::vector<std::string> lacks;
  std::vector<std::string> steps;
  if (is_rotated(record, rotation)) {
    lacks.emplace_back("the rotation that the file's prism.hadamard keys describe");
    steps.push_back(fmt::format(
        "first rotate x as those keys say (their signs, if any, then a normalized Hadamard "
        "transform{})",
        rotation.block_size != 0 ? fmt::format(" of every {} values", rotation.block_size) : ""));
  }
  if (scale != nullptr && is_factor_of(record, *scale)) {
    lacks.push_back(fmt::format("the factor in tensor '{}'", scale->name));
    steps.emplace_back(record.experts > 1 ? "multiply each expert's results by its factor"
                                          : "multiply the results by that factor");
  }
  if (lacks.empty()) return {};
  return fmt::format("its blocks lack {}. Ask for '{}{}', which gives the blocks alone, and {}",
                     fmt::join(lacks, ", and "), record.name, kStoredSuffix,
                     fmt::join(steps, ", and "));
}

}  // namespace qj
