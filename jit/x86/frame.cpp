#include "jit/x86/frame.hpp"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <set>

namespace qj {
namespace {

using Xbyak::Reg64;
namespace x = Xbyak::util;

constexpr int kPageBytes = 4096;
constexpr int kStackAlignment = 64;
constexpr int kCalleeSaved = 6;

// An address can scale its index register by 1, 2, 4 or 8.
int index_scale(int strides) { return std::gcd(strides, 8); }

int addresses_in(const MachineInstruction& instruction, Target target) {
  if (instruction.op == Op::load_lanes) return target.lanes();
  return instruction.op == Op::load_rows ? target.lanes() / 4 : 1;
}

}  // namespace

// rdi holds the arguments and rax is scratch. The first six of the rest must be saved.
Frame::Frame(Xbyak::CodeGenerator& code, const Program& program, const Allocation& allocation)
    : code_(code),
      local_bytes_(program.local_bytes),
      stack_bytes_(local_bytes_ + allocation.spill_bytes),
      unused_{x::r15, x::r14, x::r13, x::r12, x::rbp, x::rbx, x::r11,
              x::r10, x::r9,  x::r8,  x::rsi, x::rdx, x::rcx} {
  std::set<int> multiples;
  std::size_t depth = 0;
  for (const MachineInstruction& instruction : allocation.instructions) {
    if (instruction.op == Op::loop && ++depth > counters_.size()) counters_.push_back(take());
    if (instruction.op == Op::end_loop) --depth;
    if (is_gather(instruction.op) && !gather_registers_) gather_registers_ = {take(), take()};
    if (is_on_tiles(instruction.op) && !row_steps_.contains(instruction.step.offset))
      row_steps_.emplace(instruction.step.offset, take());
    for (const Pointer base : {instruction.address.base, instruction.step.base}) {
      const auto pointer = static_cast<int>(base);
      if (pointer < kArgumentPointers && !pointers_[pointer]) pointers_[pointer] = take();
    }
    for (int i = 0; i < addresses_in(instruction, program.target); ++i) {
      const int strides = instruction.address.plus(instruction.step, i).strides;
      if (strides != 0) multiples.insert(strides / index_scale(strides));
    }
  }
  for (const int multiple : multiples) {
    if (!unused_.empty()) stride_multiples_.emplace(multiple, take());
  }
  loops_.reserve(counters_.size());
}

Reg64 Frame::take() {
  const Reg64 reg = unused_.back();
  if (unused_.size() <= kCalleeSaved) saved_.push_back(reg);
  unused_.pop_back();
  return reg;
}

Xbyak::Address Frame::argument(std::size_t offset) const { return code_.qword[x::rdi + offset]; }

Xbyak::Address Frame::walk(int pointer, std::size_t member) const {
  return argument(offsetof(KernelArgs, walks) + pointer * sizeof(Walk) + member);
}

void Frame::enter() {
  for (const Reg64& reg : saved_) code_.push(reg);
  if (stack_bytes_ != 0) {
    code_.mov(x::rax, x::rsp);
    // A page at a time, so that a large frame cannot jump over the stack's guard.
    for (int left = stack_bytes_ + 8; left > 0; left -= kPageBytes) {
      code_.sub(x::rsp, std::min(left, kPageBytes));
      code_.test(code_.ptr[x::rsp], x::eax);
    }
    code_.and_(x::rsp, -kStackAlignment);
    code_.mov(code_.ptr[x::rsp + stack_bytes_], x::rax);
  }
  for (int pointer = 0; pointer < kArgumentPointers; ++pointer) {
    if (pointers_[pointer]) code_.mov(*pointers_[pointer], walk(pointer, offsetof(Walk, start)));
  }
  if (gather_registers_) code_.lea(gather_registers_->constants, memory({Pointer::constants}));
  for (const auto& [step, reg] : row_steps_) code_.mov(reg.cvt32(), step);
  for (const auto& [multiple, reg] : stride_multiples_) {
    code_.imul(reg, argument(offsetof(KernelArgs, stride)), multiple);
  }
}

void Frame::leave() {
  if (stack_bytes_ != 0) code_.mov(x::rsp, code_.ptr[x::rsp + stack_bytes_]);
  std::for_each(saved_.rbegin(), saved_.rend(), [&](const Reg64& reg) { code_.pop(reg); });
  code_.vzeroupper();
  code_.ret();
}

void Frame::begin_loop(int count) {
  const Reg64& counter = counters_[loops_.size()];
  if (count > 0) {
    code_.mov(counter.cvt32(), count);
  } else {
    code_.mov(counter, argument(count == kEachStrip ? offsetof(KernelArgs, strips)
                                                    : offsetof(KernelArgs, units)));
  }
  trip_bytes_in_scratch_ = 0;
  code_.align(16);
  code_.L(loops_.emplace_back(Loop{{}, count}).top);
}

void Frame::end_loop() {
  const int count = loops_.back().count;
  const std::size_t step =
      count == kEachUnit ? offsetof(Walk, unit_step) : offsetof(Walk, strip_step);
  const bool walks = count == kEachUnit || count == kEachStrip;
  for (int pointer = 0; walks && pointer < kArgumentPointers; ++pointer) {
    if (pointers_[pointer]) code_.add(*pointers_[pointer], walk(pointer, step));
  }
  code_.dec(counters_[loops_.size() - 1]);
  code_.jnz(loops_.back().top, Xbyak::CodeGenerator::T_NEAR);
  loops_.pop_back();
}

void Frame::advance(const Address& by) {
  code_.add(*pointers_[static_cast<int>(by.base)], by.offset);
}

void Frame::step(Pointer pointer) {
  const auto index = static_cast<int>(pointer);
  code_.add(*pointers_[index], walk(index, offsetof(Walk, strip_step)));
}

void Frame::rewind(Pointer pointer) {
  const auto index = static_cast<int>(pointer);
  code_.mov(*pointers_[index], walk(index, offsetof(Walk, start)));
}

Xbyak::Address Frame::memory(const Address& address) {
  const auto& [base, offset, strides, trip_bytes] = address;
  if (base == Pointer::constants) {
    return code_.ptr[x::rip + static_cast<const void*>(code_.getCode() + offset)];
  }
  if (base == Pointer::spills) return code_.ptr[x::rsp + local_bytes_ + offset];
  const Reg64& pointer = base == Pointer::locals ? x::rsp : *pointers_[static_cast<int>(base)];
  if (trip_bytes != 0) {
    // The counter holds the trips that are left.
    if (trip_bytes != trip_bytes_in_scratch_)
      code_.imul(x::rax, counters_[loops_.size() - 1], -trip_bytes);
    trip_bytes_in_scratch_ = trip_bytes;
    return code_.ptr[pointer + x::rax + (offset + trip_bytes * loops_.back().count)];
  }
  if (strides == 0) return code_.ptr[pointer + offset];
  const int scale = index_scale(strides);
  const auto multiple = stride_multiples_.find(strides / scale);
  if (multiple != stride_multiples_.end()) {
    return code_.ptr[pointer + multiple->second * scale + offset];
  }
  code_.imul(scratch(), argument(offsetof(KernelArgs, stride)), strides);
  return code_.ptr[pointer + x::rax + offset];
}

Xbyak::Address Frame::memory_at_offset(Pointer base, const Address& offset) {
  code_.mov(scratch(), memory(offset));
  return code_.ptr[*pointers_[static_cast<int>(base)] + x::rax];
}

// The step takes the place of the index.
Xbyak::Address Frame::rows_at(const Address& address, int step) {
  const Xbyak::Address first = memory(address);
  if (address.strides == 0) return code_.ptr[first.getRegExp() + row_steps_.at(step)];
  code_.lea(scratch(), first);
  return code_.ptr[x::rax + row_steps_.at(step)];
}

Reg64 Frame::scratch() {
  trip_bytes_in_scratch_ = 0;
  return x::rax;
}

}  // namespace qj
