#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <system_error>

namespace qj {

inline constexpr std::uint64_t kHugePage = 2 << 20;

// The system promises no memory for sparse pages until they are claimed.
enum class PageUse { dense, sparse };

// Private, writable zeros; null if the system refuses.
std::shared_ptr<std::byte> map_pages(std::size_t size, PageUse use = PageUse::dense);

// The same, starting at a huge page.
inline std::shared_ptr<std::byte> map_aligned_pages(std::size_t size,
                                                    PageUse use = PageUse::dense) {
  std::shared_ptr<std::byte> pages = map_pages(size + kHugePage, use);
  return {pages, pages.get() + -reinterpret_cast<std::uintptr_t>(pages.get()) % kHugePage};
}

// Call it before sparse pages are first touched. Returns false if the system has no memory for
// them.
[[nodiscard]] bool claim_pages(std::span<const std::byte> bytes);

// Asks for huge pages, which stream much faster, unless runs as short as `local_bytes` are to lie
// on different NUMA nodes. Call it before the bytes are first touched.
void advise_pages(std::span<std::byte> bytes, std::uint64_t local_bytes = UINT64_MAX);

// These act on every page that holds one of `bytes`.
std::error_code make_executable(std::span<const std::byte> bytes);
std::error_code make_writable(std::span<const std::byte> bytes);
std::error_code lock_pages(std::span<const std::byte> bytes);
// Only for a mapped file. Its pages stay readable, but no longer count as this process's memory.
void release_mapped_pages(std::span<const std::byte> bytes);

// The start of the shared, read-only mapping of a file that holds `bytes`; null if there is none.
const std::byte* file_mapping_of(std::span<const std::byte> bytes);

}  // namespace qj
