// The values of a model's keys.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/files/gguf/header.hpp"

namespace qj {

struct GgufValue {
  std::int64_t integer = 0;
  double number = 0;
  std::string_view text;
};

class GgufMetadata {
 public:
  // `owner` keeps the bytes of the keys alive.
  GgufMetadata(std::vector<GgufKey> keys, std::shared_ptr<const void> owner)
      : keys_(std::move(keys)), owner_(std::move(owner)) {}

  const std::vector<GgufKey>& keys() const { return keys_; }
  // Null if there is none.
  const GgufKey* find(std::string_view name) const;
  GgufValue value(const GgufKey& key, std::uint64_t item) const;

 private:
  const std::vector<std::string_view>& strings_of(const GgufKey& key) const;

  std::vector<GgufKey> keys_;
  std::shared_ptr<const void> owner_;
  mutable std::mutex mutex_;
  mutable std::map<const GgufKey*, std::vector<std::string_view>> strings_;
};

}  // namespace qj
