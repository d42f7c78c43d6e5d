#include "dispatch/kernels/executable.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "formats/error.hpp"

namespace qj {

Executable::Executable(const MachineCode& code) : size_(code.bytes.size()), entry_(code.entry) {
  void* pages = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  pages_ = static_cast<std::uint8_t*>(pages);
  std::ranges::copy(code.bytes, pages_);
  if (mprotect(pages_, size_, PROT_READ | PROT_EXEC) != 0) {
    const std::string why = std::generic_category().message(errno);
    munmap(pages_, size_);
    fail(Fault::unsupported,
         "the system refuses executable pages ({}); allow this process to run generated code", why);
  }
}

Executable::~Executable() { munmap(pages_, size_); }

}  // namespace qj
