#include "jit/ir/builder.hpp"

#include <bit>
#include <string_view>

#include "formats/arithmetic.hpp"

namespace qj {

std::size_t Builder::Hash::operator()(const Instruction& instruction) const {
  const auto& [op, operands, immediate, address, step] = instruction;
  auto hash = static_cast<std::size_t>(op);
  for (const int part : {operands[0], operands[1], operands[2], immediate, address.offset,
                         address.strides, static_cast<int>(address.base)}) {
    hash = hash * 1000003 + part;
  }
  return hash;
}

Value Builder::emit(const Instruction& instruction) {
  const auto next = static_cast<Value>(program_.instructions.size());
  if (has_trait(instruction.op, kControl)) known_.clear();
  if (!has_trait(instruction.op, kEffect) && !reads_state(instruction.op)) {
    const auto [found, is_new] = known_.try_emplace(instruction, next);
    if (!is_new) return found->second;
  }
  program_.instructions.push_back(instruction);
  return next;
}

Address Builder::intern(std::span<const std::byte> bytes) {
  const std::string_view key(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  auto found = constant_offsets_.find(key);
  if (found == constant_offsets_.end()) {
    std::vector<std::uint8_t>& pool = program_.constants;
    found = constant_offsets_.emplace(key, pool.size()).first;
    pool.insert(pool.end(), key.begin(), key.end());
    pool.resize(round_up<std::size_t>(pool.size(), target().vector_bytes()));
  }
  return {Pointer::constants, found->second};
}

Address Builder::intern_pattern(std::span<const std::byte> pattern) {
  std::array<std::byte, 64> vector{};
  for (std::size_t i = 0; i < vector.size(); i += pattern.size()) {
    std::copy(pattern.begin(), pattern.end(), &vector[i]);
  }
  return intern(std::span(vector).first(target().vector_bytes()));
}

Value Builder::pattern(std::span<const std::byte> pattern) {
  return load(Op::load, intern_pattern(pattern));
}

Value Builder::splat(std::uint32_t lane) { return pattern(std::as_bytes(std::span(&lane, 1))); }

Value Builder::splat_float(float value) { return splat(std::bit_cast<std::uint32_t>(value)); }

// The gather instructions are microcoded on many CPUs, and slower than a load for each lane.
Value Builder::gather(std::span<const std::byte> table, Value index) {
  return emit({Op::gather_lanes, {index, kNoValue, kNoValue}, 0, intern(table)});
}

Value Builder::gather(std::span<const std::byte> table, Value indices, int byte) {
  return emit({Op::gather_bytes, {indices, kNoValue, kNoValue}, byte, intern(table)});
}

Value Builder::multiply_add(Value sum, Value a, Value b) {
  return sum == kNoValue ? (*this)(Op::multiply_float, a, b) : (*this)(Op::multiply_add, sum, a, b);
}

Value Builder::or_masked(Value sum, Value bits, std::uint32_t mask) {
  if (sum != kNoValue && target().has(kAvx512))
    return (*this)(Op::or_masked, sum, bits, splat(mask));
  return accumulate(Op::bit_or, sum, (*this)(Op::bit_and, bits, splat(mask)));
}

Value Builder::flag_where_set(Value sum, Value bits, std::uint32_t mask, std::uint32_t flag) {
  if (target().has(kAvx512)) {
    return emit({.op = Op::add_where_set8,
                 .operands = {sum == kNoValue ? splat(0) : sum, bits, splat(mask)},
                 .address = intern_pattern(std::as_bytes(std::span(&flag, 1)))});
  }
  const Value tested = (*this)(Op::bit_and, bits, splat(mask));
  bool tests_are_higher = true;
  for (int bit = 0; bit < 32; bit += 8)
    tests_are_higher &= (mask >> bit & 0xFF) >= (flag >> bit & 0xFF);
  if (tests_are_higher) return accumulate(Op::bit_or, sum, (*this)(Op::min8, tested, splat(flag)));
  return or_masked(sum, (*this)(Op::equal8, tested, splat(mask)), flag);
}

Value Builder::move_bytes(Value a, std::array<int, 4> from) {
  std::array<std::int8_t, 16> control{};
  for (int i = 0; i < 16; ++i) {
    control[i] = static_cast<std::int8_t>(from[i % 4] < 0 ? -1 : i / 4 * 4 + from[i % 4]);
  }
  return (*this)(Op::shuffle8, a, pattern(std::as_bytes(std::span(control))));
}

Value Builder::unsigned_byte(Value a, int byte) {
  if (byte == 0) return (*this)(Op::bit_and, a, splat(0xFF));
  if (byte == 3) return shift(Op::shift_right32, a, 24);
  return move_bytes(a, {byte, -1, -1, -1});
}

Value Builder::half_to_float(Value a) {
  const Instruction source = program_.instructions[a];
  return source.op == Op::load16 ? load(Op::load_half, source.address)
                                 : (*this)(Op::half_to_float, a);
}

void Builder::repeat(int trips, const std::function<void(int)>& emit_trip) {
  Repeat bounds = {static_cast<Value>(program_.instructions.size())};
  for (int trip = 0; trip < trips; ++trip) {
    emit_trip(trip);
    bounds.push_back(static_cast<Value>(program_.instructions.size()));
  }
  if (trips > 1) program_.repeats.push_back(std::move(bounds));
}

Address Builder::allocate_local() {
  const Address local = {Pointer::locals, program_.local_bytes};
  program_.local_bytes += target().vector_bytes();
  return local;
}

}  // namespace qj
