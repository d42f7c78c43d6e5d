#pragma once

#include <cstdint>
#include <memory>

namespace qj {

// Uninitialized memory, aligned to a cache line. Large buffers ask for huge pages, which stream
// much faster, unless runs as short as `local_bytes` are to lie on different NUMA nodes.
std::shared_ptr<std::uint8_t> allocate_buffer(std::uint64_t size,
                                              std::uint64_t local_bytes = UINT64_MAX);

}  // namespace qj
