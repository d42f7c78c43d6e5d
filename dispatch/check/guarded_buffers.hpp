// Buffers for code that is not trusted yet. Each lies between guards, which show a stray write and
// spoil whatever is computed from a stray read.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace qj {

class GuardedBuffers {
 public:
  static constexpr std::size_t kGuardBytes = 1024;

  // Room to write in, which starts at a cache line. Until it is written, it is like the guards.
  template <class T>
  std::span<T> output(const char* name, std::size_t count) {
    return {reinterpret_cast<T*>(add(name, count * sizeof(T))), count};
  }
  // A copy of `values` that must not change.
  template <class T>
  std::span<const T> input(const char* name, std::span<T> values) {
    return {reinterpret_cast<const T*>(add_copy(name, std::as_bytes(values))), values.size()};
  }

  // Throws, and names the buffer, if a guard or an input has changed.
  void require_intact() const;

 private:
  struct Buffer {
    const char* name;
    std::vector<std::uint32_t> storage;
    std::span<std::byte> bytes;
    std::vector<std::byte> original;  // of an input
  };

  std::byte* add(const char* name, std::size_t size);
  const std::byte* add_copy(const char* name, std::span<const std::byte> bytes);

  std::vector<Buffer> buffers_;
};

}  // namespace qj
