#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <quantjit/quantjit.hpp>

namespace fuzzing {

inline void require(bool holds, const char* finding) {
  if (holds) return;
  std::fprintf(stderr, "finding: %s\n", finding);
  std::abort();
}

// Bad input may be refused, but only for what it is.
template <class Body>
void allowing_refusal(const Body& body) {
  try {
    body();
  } catch (const quantjit::Error& error) {
    require(error.status() != QJ_ERROR_INTERNAL && error.status() != QJ_ERROR_MEMORY, error.what());
  }
}

// The path of a file that holds these bytes, until the next call.
inline std::string as_file(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("input", 0);
  require(ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == size, "cannot write the input");
  return "/proc/self/fd/" + std::to_string(file);
}

}  // namespace fuzzing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
