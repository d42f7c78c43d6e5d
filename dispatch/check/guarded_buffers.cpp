#include "dispatch/check/guarded_buffers.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

// A signalling NaN without a zero byte. Even adding zero to it changes it, by making it quiet.
constexpr std::uint32_t kGuardWord = 0xFFA5C3E1;

constexpr auto kGuard = [] {
  std::array<std::uint32_t, GuardedBuffers::kGuardBytes / 4 + 1> words{};
  words.fill(kGuardWord);
  return words;
}();

// A guard may start inside a word.
bool is_guard(const std::byte* start) {
  const auto* expected = reinterpret_cast<const std::byte*>(kGuard.data());
  return std::memcmp(start, expected + reinterpret_cast<std::uintptr_t>(start) % 4,
                     GuardedBuffers::kGuardBytes) == 0;
}

}  // namespace

std::byte* GuardedBuffers::add(const char* name, std::size_t size) {
  Buffer& buffer = buffers_.emplace_back(Buffer{name});
  const std::size_t words = (size + 2 * kGuardBytes + kLineBytes) / 4 + 1;
  buffer.storage.reserve(words + kGuard.size());
  while (buffer.storage.size() < words)
    buffer.storage.insert(buffer.storage.end(), kGuard.begin(), kGuard.end());
  auto* start = reinterpret_cast<std::byte*>(buffer.storage.data()) + kGuardBytes;
  buffer.bytes = {start + -reinterpret_cast<std::uintptr_t>(start) % kLineBytes, size};
  return buffer.bytes.data();
}

const std::byte* GuardedBuffers::add_copy(const char* name, std::span<const std::byte> bytes) {
  std::byte* copy = add(name, bytes.size());
  std::copy(bytes.begin(), bytes.end(), copy);
  buffers_.back().original.assign(bytes.begin(), bytes.end());
  return copy;
}

void GuardedBuffers::require_intact() const {
  for (const auto& [name, storage, bytes, original] : buffers_) {
    if (!is_guard(bytes.data() - kGuardBytes))
      fail(Fault::internal, "it failed the cross-check: it writes before {}", name);
    if (!is_guard(bytes.data() + bytes.size()))
      fail(Fault::internal, "it failed the cross-check: it writes past {}", name);
    if (!original.empty() && std::memcmp(original.data(), bytes.data(), bytes.size()) != 0)
      fail(Fault::internal, "it failed the cross-check: it changes {}", name);
  }
}

}  // namespace qj
