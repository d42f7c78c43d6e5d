// Builds a Program. Asking twice for the same value gives the same instruction, and unused values
// cost nothing, so emitters simply ask for what they need where they need it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "jit/ir/program.hpp"

namespace qj {

class Builder {
 public:
  explicit Builder(Target target) { program_.target = target; }
  explicit Builder(Program start) : program_(std::move(start)) {}

  Target target() const { return program_.target; }
  Program finish() { return std::move(program_); }

  // Throws once a program has asked for too much, which bounds the time of every later step.
  Value emit(const Instruction& instruction);
  Value operator()(Op op, Value a, Value b = kNoValue, Value c = kNoValue) {
    return emit({op, {a, b, c}});
  }
  // For the operations that only read memory.
  Value load(Op op, const Address& address) { return emit({.op = op, .address = address}); }
  void store(const Address& address, Value value) {
    emit({.op = Op::store, .operands = {value, kNoValue, kNoValue}, .address = address});
  }
  Value shift(Op op, Value a, int count) {
    return count == 0 ? a : emit({op, {a, kNoValue, kNoValue}, count});
  }

  Value splat(std::uint32_t lane);
  Value splat8(int byte) { return splat(0x01010101U * static_cast<std::uint8_t>(byte)); }
  Value splat16(int word) { return splat(0x00010001U * static_cast<std::uint16_t>(word)); }
  Value splat_float(float value);
  // `pattern` repeated to fill a vector.
  Value pattern(std::span<const std::byte> pattern);
  // Where these bytes lie among the constants. It compares them all, so keep the answer for a large
  // table.
  Address intern(std::span<const std::byte> bytes);
  // The 32-bit entries of `table` at `index`, or at one byte of it.
  Value gather(const Address& table, Value index);
  Value gather(const Address& table, Value indices, int byte);

  // Each of these takes kNoValue for `sum`, meaning zero.
  Value accumulate(Op add, Value sum, Value term) {
    return sum == kNoValue ? term : (*this)(add, sum, term);
  }
  Value multiply_add(Value sum, Value a, Value b);
  // The products of 16-bit numbers, two to a lane.
  Value add_pair_products(Value sum, Value a, Value b);
  Value or_masked(Value sum, Value bits, std::uint32_t mask);
  // For values with no bit in common. It takes over the last step of `bits` where it can.
  Value join_bits(Value sum, Value bits);
  // Sets `flag` in each byte where `bits` has the single bit of that byte of `mask`.
  Value flag_where_set(Value sum, Value bits, std::uint32_t mask, std::uint32_t flag);

  // Byte j of each lane takes byte from[j] of the same lane, or zero for -1.
  Value move_bytes(Value a, std::array<int, 4> from);
  // Each bit of a byte becomes the parity of the bits that its entry of `sources` has; GFNI.
  Value xor_bits(Value a, std::array<std::uint8_t, 8> sources);
  Value unsigned_byte(Value a, int byte);
  Value half_to_float(Value a);

  void reserve_totals(int count) { program_.totals = count; }
  // For the operations on totals.
  Value on_total(Op op, int total, Value a = kNoValue, Value b = kNoValue) {
    return emit({op, {a, b, kNoValue}, total});
  }

  Address allocate_local();
  void loop(int count) { emit({.op = Op::loop, .immediate = count}); }
  void end_loop() { emit({Op::end_loop}); }
  void advance(Pointer pointer, int bytes) { load(Op::advance, {pointer, bytes}); }
  // Calls emit_trip(i) for each i below `trips`, and notes that as a Repeat.
  void repeat(int trips, const std::function<void(int)>& emit_trip);

 private:
  // The slot of `known_` that holds this instruction, or else the free one for it.
  Value& slot_for(const Instruction& instruction);
  void grow_known();
  Address intern_pattern(std::span<const std::byte> pattern);

  Program program_;
  int requests_ = 0;
  // A hash table with open addressing. A slot is free unless its value is of the current block.
  std::vector<Value> known_;
  Value block_start_ = 0;
  std::map<std::string, int, std::less<>> constant_offsets_;
};

}  // namespace qj
