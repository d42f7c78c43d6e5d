// The tensors of a safetensors checkpoint. The arrays of a quantized layer count as one.
#pragma once

#include "runtime/files/checkpoint/config.hpp"
#include "runtime/files/checkpoint/layer.hpp"
#include "runtime/ops/weights.hpp"

namespace qj {

struct CheckpointTensor {
  std::string name;
  std::vector<std::uint64_t> sizes;  // the fastest first
  FormatPtr format;                  // null if it cannot be used
  std::string problem;
  const StoredArray* array = nullptr;  // unless it is a layer
  std::optional<Layer> layer;

  std::uint64_t in() const { return sizes.empty() ? 1 : sizes[0]; }
  std::uint64_t out() const { return sizes.size() < 2 ? 1 : sizes[1]; }
  std::uint64_t experts() const;
};

class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& path);
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;

  const std::vector<std::string>& paths() const { return paths_; }
  // By name.
  const std::vector<CheckpointTensor>& tensors() const { return tensors_; }
  Weights weights(const std::string& name, Order order, const Weights::Filler& filler) const;

 private:
  struct Reading {
    const Scheme* scheme;
    const Options* options;
  };

  Reading reading_of(const Options& options) const;
  std::map<std::string, std::vector<Reading>> find_layers() const;
  void add_layer(const std::string& prefix, std::span<const Reading> readings);
  CheckpointTensor read_layer(const std::string& prefix, Reading reading);
  void add_array(const StoredArray& array);

  std::string origin_;
  Safetensors files_;
  QuantizationConfig config_;
  std::vector<std::string> paths_;
  std::vector<Scheme> schemes_;
  std::map<std::string, FormatPtr> formats_;  // by descriptor
  std::set<std::string> claimed_;             // the names of layers, and of their arrays
  std::vector<CheckpointTensor> tensors_;
};

}  // namespace qj
