#pragma once

#include <array>
#include <vector>

#include "jit/ir/program.hpp"

namespace qj {

inline constexpr int kNoRegister = -1;
inline constexpr int kInMemory = -2;

// An Instruction with registers for values. An operand that is kInMemory lies at `address`.
struct MachineInstruction {
  Op op = Op::move;
  int result = kNoRegister;
  std::array<int, 3> operands = {kNoRegister, kNoRegister, kNoRegister};
  int scratch = kNoRegister;
  bool broadcasts = false;  // the operand in memory is one lane
  int immediate = 0;
  Address address;
  Address step;
};

struct Allocation {
  std::vector<MachineInstruction> instructions;
  int spill_bytes = 0;
};

// Keeps the order of the program. When registers run out, the value needed last gives way.
Allocation allocate_registers(const Program& program);

}  // namespace qj
