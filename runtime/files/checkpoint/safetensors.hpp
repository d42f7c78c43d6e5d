// The arrays of a safetensors file, or of all the shards in a folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace qj {

struct ElementType {
  std::string_view name;
  int bits;
  std::string_view field_type;  // in a descriptor; empty if that has none
  bool is_integer = false;
};

struct StoredArray {
  std::string name;
  const ElementType* type = nullptr;
  std::vector<std::uint64_t> sizes;  // the slowest first
  std::span<const std::uint8_t> bytes;
  std::shared_ptr<const void> owner;
  std::size_t file = 0;  // among the paths
};

using StoredArrays = std::map<std::string, StoredArray, std::less<>>;

inline constexpr const char* kConfigName = "config.json";
// AutoGPTQ's own, which need not name the method.
inline constexpr const char* kGptqConfigName = "quantize_config.json";

struct Safetensors {
  // A folder, its config, an index of shards, or a file. A shard opens all that its index lists.
  explicit Safetensors(const std::filesystem::path& path);

  std::filesystem::path folder;
  std::vector<std::string> paths;  // of all files that were read
  StoredArrays arrays;
};

}  // namespace qj
