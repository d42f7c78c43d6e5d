#pragma once

#include <cstddef>
#include <span>

namespace quantjit::llama {

// Bytes that the host hands over. If they lie in a mapped, read-only file, the process can shed
// their pages, and they stay readable.
class SourcePages {
 public:
  explicit SourcePages(std::span<const std::byte> bytes);
  void release(std::span<const std::byte> part) const;

 private:
  const std::byte* mapping_;  // its start, if it is such a file
};

}  // namespace quantjit::llama
