#include "support/system.hpp"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "runtime/system/linux/errors.hpp"
#include "support/helpers.hpp"

namespace test {

void protect(std::span<std::byte> pages, Access access) {
  constexpr std::array kFlags = {PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE};
  qj::check_call(mprotect(pages.data(), pages.size(), kFlags[static_cast<int>(access)]) == 0);
}

void* allocate_aligned(std::size_t alignment, std::size_t size) {
  return memalign(alignment, size);
}

void free_aligned(void* memory) { free(memory); }

std::size_t heap_bytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

Footprint::Footprint() {
  malloc_trim(0);
  std::ifstream("/proc/self/statm") >> resident_kib >> resident_kib;
  resident_kib *= 4;
  std::ifstream file("/proc/self/maps");
  for (std::string line; std::getline(file, line); ++mappings) {
    code_mappings += mentions(line, " r-xp ") ? 1 : 0;
    writable_code_mappings += mentions(line, " rwx") ? 1 : 0;
  }
}

bool holds_in_child(const std::function<bool()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    bool held = false;
    error_of([&] { held = action(); });
    _exit(held ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace test
