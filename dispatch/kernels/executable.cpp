#include "dispatch/kernels/executable.hpp"

#include <algorithm>

#include "formats/error.hpp"
#include "runtime/system/pages.hpp"

namespace qj {

Executable::Executable(const MachineCode& code)
    : pages_(std::reinterpret_pointer_cast<std::uint8_t>(map_pages(code.bytes.size()))),
      size_(code.bytes.size()),
      entry_(code.entry) {
  if (!pages_) throw std::bad_alloc();
  std::ranges::copy(code.bytes, pages_.get());
  const std::error_code error = make_executable(std::as_bytes(std::span(pages_.get(), size_)));
  if (error == std::errc::not_enough_memory) throw std::bad_alloc();
  if (error) fail(Fault::unsupported, "{}", kNoExecutablePages);
}

bool allows_executable_pages() {
  try {
    const Executable trial({.bytes = {0}});
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace qj
