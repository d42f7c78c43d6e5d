// The scalar side of an emitted function: its stack, pointers, loops and addresses.
#pragma once

#include <xbyak/xbyak.h>

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "jit/x86/register_allocator.hpp"

namespace qj {

class Frame {
 public:
  // The constants lie at the start of the generator's buffer.
  Frame(Xbyak::CodeGenerator& code, const Program& program, const Allocation& allocation);

  void enter();
  void leave();
  void begin_loop(int count);
  void end_loop();
  void advance(const Address& by);
  void step(Pointer pointer);
  void rewind(Pointer pointer);

  // These may emit an instruction, and their result is valid until the next call of any.
  Xbyak::Address memory(const Address& address);
  Xbyak::Address memory_at_offset(Pointer base, const Address& offset);
  // Of a tile, whose rows lie `step` bytes apart.
  Xbyak::Address rows_at(const Address& address, int step);

  // Only a function that gathers has these.
  struct GatherRegisters {
    Xbyak::Reg64 constants;
    Xbyak::Reg64 index;
  };
  const GatherRegisters& gather_registers() const { return *gather_registers_; }

 private:
  struct Loop {
    Xbyak::Label top;
    int count;
  };

  Xbyak::Reg64 take();
  Xbyak::Reg64 scratch();
  Xbyak::Address argument(std::size_t offset) const;
  Xbyak::Address walk(int pointer, std::size_t member) const;

  Xbyak::CodeGenerator& code_;
  int local_bytes_;
  int stack_bytes_;
  std::vector<Xbyak::Reg64> unused_;
  std::vector<Xbyak::Reg64> saved_;
  std::array<std::optional<Xbyak::Reg64>, kArgumentPointers> pointers_;
  std::optional<GatherRegisters> gather_registers_;
  std::vector<Xbyak::Reg64> counters_;
  std::map<int, Xbyak::Reg64> stride_multiples_;
  std::map<int, Xbyak::Reg64> row_steps_;
  std::vector<Loop> loops_;
  int trip_bytes_in_scratch_ = 0;
};

}  // namespace qj
