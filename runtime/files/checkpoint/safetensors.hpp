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
};

using StoredArrays = std::map<std::string, StoredArray, std::less<>>;

struct Safetensors {
  // A folder, an index of shards, or a file. One shard opens all that an index beside it lists.
  explicit Safetensors(const std::filesystem::path& path);

  std::filesystem::path folder;
  std::vector<std::string> paths;  // of all files that were read
  StoredArrays arrays;
};

}  // namespace qj
