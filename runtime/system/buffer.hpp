#pragma once

#include <cstdint>
#include <memory>

namespace qj {

// Uninitialized memory, aligned to a cache line. Large buffers ask for huge pages, which stream
// much faster.
std::shared_ptr<std::uint8_t> allocate_buffer(std::uint64_t size);

}  // namespace qj
