#pragma once

#include <quantjit/attention.h>

#include "runtime/api/strides.hpp"
#include "runtime/ops/attention/call.hpp"

namespace qj {

// The shape and strides of a qj_cache. Its bytes are left to the caller.
struct CheckedCache {
  CheckedCache(const char* name, const qj_cache& from);

  CacheView view;
  std::uint64_t capacity;  // in positions
  std::uint64_t extent;    // up to the end of the last row that there is room for
};

}  // namespace qj
