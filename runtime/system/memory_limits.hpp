// How much memory this process has, and may have. All sizes are in bytes.
#pragma once

#include <cstdint>
#include <vector>

namespace qj {

struct Memory {
  std::uint64_t total;
  std::uint64_t free;  // with cached files, which the system can drop
};

// The least that the machine and each container around the process have.
Memory physical_memory();
std::uint64_t swap_bytes();
// What the process holds in memory that no file backs.
std::uint64_t private_resident_bytes();

struct MappingLimit {
  const char* name;
  std::uint64_t room;
};

// The limits in force on what may be mapped, touched or not.
std::vector<MappingLimit> mapping_limits();

}  // namespace qj
