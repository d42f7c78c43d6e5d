// Machine code with one wrong instruction.
#pragma once

#include <string>

#include "formats/reference/sample.hpp"
#include "jit/x86/assembler.hpp"

namespace test {

// Drops a random instruction, or flips one of its bits so that it becomes another of the same
// length. Returns the instruction before and after, as text.
std::string corrupt_one_instruction(qj::MachineCode& code, qj::Random& random);

}  // namespace test
