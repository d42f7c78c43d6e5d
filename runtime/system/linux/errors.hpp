#pragma once

#include <cerrno>
#include <system_error>

namespace qj {

// For the result of a call that sets errno.
inline void check_call(bool succeeded, const char* failure = "a system call failed") {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), failure);
}

}  // namespace qj
