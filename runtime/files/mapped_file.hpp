#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <span>

namespace qj {

class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::uint8_t> bytes() const { return {static_cast<std::uint8_t*>(data_), size_}; }

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

// For bytes of a MappedFile that have been copied. Their pages stay in the page cache, but no
// longer count as this process's memory.
inline void release_mapped_pages(std::span<const std::uint8_t> bytes) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(bytes.data()) % getpagesize();
  if (!bytes.empty())
    madvise(const_cast<std::uint8_t*>(bytes.data()) - lead, lead + bytes.size(), MADV_DONTNEED);
}

}  // namespace qj
