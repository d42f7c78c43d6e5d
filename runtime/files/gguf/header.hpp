// The directory of one GGUF file.
#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace qj {

inline constexpr std::uint32_t kGgufString = 8;
inline constexpr std::uint32_t kGgufList = 9;
// By value type; 0 for strings and lists.
inline constexpr std::array<int, 13> kGgufValueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// A key of the metadata.
struct GgufKey {
  std::string name;
  std::uint32_t type = 0;  // of its value, or of the items of its list
  bool is_list = false;
  std::uint64_t count = 1;
  std::string_view items;  // as the file has them
};

struct GgufRecord {
  std::string name;
  std::int64_t type = 0;
  std::uint64_t type_position = 0;  // in the file; the 64-bit offset of its data follows the type
  std::uint64_t dimensions = 0;
  std::vector<std::uint64_t> sizes;  // the fastest first; empty if there are too many
  std::uint64_t in = 1;
  std::uint64_t out = 1;
  std::uint64_t experts = 1;
  // From its first byte to the next tensor or the end of the file.
  std::span<const std::uint8_t> room;
  bool is_last = false;
  std::string problem;  // why it cannot be used, whatever its type
};

// What the prism.hadamard keys say: these tensors are stored in a rotated basis.
struct GgufRotation {
  bool is_stated = false;
  std::uint64_t block_size = 0;
  std::set<std::string> weights;
  std::set<std::string> embeddings;
};

inline constexpr std::uint64_t kDefaultAlignment = 32;

struct GgufHeader {
  std::uint64_t alignment = 0;
  bool states_alignment = false;
  std::uint64_t split_index = 0;
  std::uint64_t split_count = 0;
  std::uint64_t data_start = 0;
  GgufRotation rotation;
  std::vector<GgufKey> keys;
  std::vector<GgufRecord> records;
};

// `origin` names the file in errors. `alignment` holds unless the file states another.
GgufHeader read_gguf_header(std::span<const std::uint8_t> file, const std::string& origin,
                            std::uint64_t alignment = kDefaultAlignment);

[[noreturn]] void reject_truncated(const std::string& origin, const std::string& where);

}  // namespace qj
