#include "runtime/system/pages.hpp"

#include "runtime/system/windows/win32.hpp"

namespace qj {
namespace {

void* start_of(std::span<const std::byte> bytes) { return const_cast<std::byte*>(bytes.data()); }

std::error_code protect(std::span<const std::byte> bytes, DWORD access) {
  DWORD before = 0;
  if (bytes.empty() || VirtualProtect(start_of(bytes), bytes.size(), access, &before)) return {};
  return last_error();
}

}  // namespace

// Windows promises all pages that may be touched, but gives memory only to those that are.
std::shared_ptr<std::byte> map_pages(std::size_t size, PageUse use) {
  const DWORD promise = use == PageUse::dense ? MEM_COMMIT : 0;
  void* pages = VirtualAlloc(nullptr, size, MEM_RESERVE | promise, PAGE_READWRITE);
  if (pages == nullptr) return nullptr;
  return {static_cast<std::byte*>(pages),
          [](std::byte* start) { VirtualFree(start, 0, MEM_RELEASE); }};
}

bool claim_pages(std::span<const std::byte> bytes) {
  return bytes.empty() ||
         VirtualAlloc(start_of(bytes), bytes.size(), MEM_COMMIT, PAGE_READWRITE) != nullptr;
}

// Windows takes no advice. Its large pages need a privilege, and are locked from the start.
void advise_pages(std::span<std::byte> /*bytes*/, std::uint64_t /*local_bytes*/) {}

// This also makes the pages valid targets of calls under Control Flow Guard.
std::error_code make_executable(std::span<const std::byte> bytes) {
  const std::error_code error = protect(bytes, PAGE_EXECUTE_READ);
  if (!error) FlushInstructionCache(GetCurrentProcess(), bytes.data(), bytes.size());
  return error;
}

std::error_code make_writable(std::span<const std::byte> bytes) {
  return protect(bytes, PAGE_READWRITE);
}

// A process may lock only as much as its least working set holds, less some overhead.
std::error_code lock_pages(std::span<const std::byte> bytes) {
  constexpr std::size_t kOverhead = 1 << 20;
  if (bytes.empty() || VirtualLock(start_of(bytes), bytes.size())) return {};
  const std::size_t more = bytes.size() + kOverhead;
  SIZE_T least = 0;
  SIZE_T most = 0;
  const bool is_locked = GetProcessWorkingSetSize(GetCurrentProcess(), &least, &most) &&
                         SetProcessWorkingSetSize(GetCurrentProcess(), least + more, most + more) &&
                         VirtualLock(start_of(bytes), bytes.size());
  return is_locked ? std::error_code() : last_error();
}

// Unlocking pages that are not locked takes them out of the working set.
void release_mapped_pages(std::span<const std::byte> bytes) {
  if (!bytes.empty()) VirtualUnlock(start_of(bytes), bytes.size());
}

const std::byte* file_mapping_of(std::span<const std::byte> bytes) {
  MEMORY_BASIC_INFORMATION region{};
  if (VirtualQuery(bytes.data(), &region, sizeof region) == 0) return nullptr;
  const auto* end = static_cast<const std::byte*>(region.BaseAddress) + region.RegionSize;
  const bool holds = region.Type == MEM_MAPPED && region.Protect == PAGE_READONLY &&
                     bytes.data() + bytes.size() <= end;
  return holds ? static_cast<const std::byte*>(region.AllocationBase) : nullptr;
}

}  // namespace qj
