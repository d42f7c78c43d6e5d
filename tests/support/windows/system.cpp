#include "support/system.hpp"

#include <malloc.h>

#include <array>

#include "runtime/system/memory_limits.hpp"
#include "runtime/system/windows/win32.hpp"

namespace test {

void protect(std::span<std::byte> pages, Access access) {
  constexpr std::array kFlags = {PAGE_NOACCESS, PAGE_READONLY, PAGE_READWRITE};
  DWORD before = 0;
  qj::check_call(
      VirtualProtect(pages.data(), pages.size(), kFlags[static_cast<int>(access)], &before));
}

void* allocate_aligned(std::size_t alignment, std::size_t size) {
  return _aligned_malloc(size, alignment);
}

void free_aligned(void* memory) { _aligned_free(memory); }

std::size_t heap_bytes() {
  std::size_t bytes = 0;
  HeapLock(GetProcessHeap());
  for (PROCESS_HEAP_ENTRY entry{}; HeapWalk(GetProcessHeap(), &entry);)
    bytes += (entry.wFlags & PROCESS_HEAP_ENTRY_BUSY) != 0 ? entry.cbData : 0;
  HeapUnlock(GetProcessHeap());
  return bytes;
}

Footprint::Footprint() : resident_kib(qj::private_resident_bytes() >> 10) {
  MEMORY_BASIC_INFORMATION region{};
  for (const char* at = nullptr; VirtualQuery(at, &region, sizeof region) != 0;
       at = static_cast<const char*>(region.BaseAddress) + region.RegionSize) {
    if (region.State != MEM_COMMIT) continue;
    ++mappings;
    code_mappings += region.Protect == PAGE_EXECUTE_READ ? 1 : 0;
    writable_code_mappings += region.Protect == PAGE_EXECUTE_READWRITE ? 1 : 0;
  }
}

bool holds_in_child(const std::function<bool()>& action) { return action(); }

}  // namespace test
