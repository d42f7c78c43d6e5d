// The directory of one GGUF file.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace qj {

struct GgufRecord {
  std::string name;
  std::int64_t type = 0;
  std::uint64_t dimensions = 0;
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
  GgufRotation rotation;
  std::vector<GgufRecord> records;
};

// `origin` names the file in errors. `alignment` holds unless the file states another.
GgufHeader read_gguf_header(std::span<const std::uint8_t> file, const std::string& origin,
                            std::uint64_t alignment = kDefaultAlignment);

[[noreturn]] void reject_truncated(const std::string& origin, const std::string& where);

}  // namespace qj
