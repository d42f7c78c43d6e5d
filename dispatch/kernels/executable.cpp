#include "dispatch/kernels/executable.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "formats/error.hpp"

namespace qj {

Executable::Executable(const MachineCode& code) : size_(code.bytes.size()), entry_(code.entry) {
  void* pages = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  pages_ = static_cast<std::uint8_t*>(pages);
  std::ranges::copy(code.bytes, pages_);
  if (mprotect(pages_, size_, PROT_READ | PROT_EXEC) == 0) return;
  const bool lacks_memory = errno == ENOMEM;
  munmap(pages_, size_);
  if (lacks_memory) throw std::bad_alloc();
  fail(Fault::unsupported, "{}", kNoExecutablePages);
}

Executable::~Executable() { munmap(pages_, size_); }

bool allows_executable_pages() {
  try {
    const Executable trial({.bytes = {0}});
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace qj
