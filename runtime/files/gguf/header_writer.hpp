// The header of a GGUF file that is being written.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "runtime/files/gguf/header.hpp"

namespace qj {

class GgufHeaderWriter {
 public:
  explicit GgufHeaderWriter(std::uint64_t alignment) : alignment_(alignment) {}

  void copy_key(const GgufKey& key);
  void add_number(std::string_view key, std::uint32_t value);
  void add_string(std::string_view key, std::string_view text);
  void add_strings(std::string_view key, std::span<const std::string> texts);
  // Their data must follow in the same order, each with its padding.
  void add_tensor(std::string_view name, std::span<const std::uint64_t> sizes, std::uint32_t type,
                  std::uint64_t bytes);

  std::string bytes() const;
  std::uint64_t data_bytes() const { return data_bytes_; }

 private:
  void begin_key(std::string_view key, std::uint32_t type);

  std::uint64_t alignment_;
  std::string keys_;
  std::string tensors_;
  std::uint64_t key_count_ = 0;
  std::uint64_t tensor_count_ = 0;
  std::uint64_t data_bytes_ = 0;
};

}  // namespace qj
