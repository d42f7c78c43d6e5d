#pragma once

#include <cstdint>
#include <vector>

#include "jit/ir/program.hpp"

namespace qj {

// Constants, then a KernelFunction. It runs at any 64-byte aligned address.
struct MachineCode {
  std::vector<std::uint8_t> bytes;
  std::size_t entry = 0;
  // Executed in one pass through the outermost loop, for one strip.
  std::size_t loop_instructions = 0;
};

MachineCode assemble(const Program& program);

}  // namespace qj
