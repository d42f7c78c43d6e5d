#include "weights/source_pages.hpp"

#include <algorithm>
#include <cstdint>
#include "runtime/system/pages.hpp"

namespace quantjit::llama {
namespace {

// Less is not worth reading the list of mappings.
constexpr std::size_t kLeastBytes = 64 << 10;
// Reading a page maps its neighbours again, up to this far.
constexpr std::uintptr_t kFaultReach = 2 << 20;

}  // namespace

SourcePages::SourcePages(std::span<const std::byte> bytes)
    : mapping_(bytes.size() >= kLeastBytes ? qj::file_mapping_of(bytes) : nullptr) {}

void SourcePages::release(std::span<const std::byte> part) const {
  // Any other memory would lose its contents.
  if (mapping_ == nullptr) return;
  const std::size_t before = std::min<std::size_t>(
      reinterpret_cast<std::uintptr_t>(part.data()) % kFaultReach, part.data() - mapping_);
  qj::release_mapped_pages({part.data() - before, before + part.size()});
}

}  // namespace quantjit::llama
