#include "jit/ir/builder.hpp"

#include <algorithm>
#include <bit>
#include <string_view>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

// A value that is asked for again takes no room, but it does take time.
constexpr int kMostRequests = 1 << 17;

bool can_merge(Op op) { return !has_trait(op, kEffect) && !reads_state(op); }

std::size_t hash_of(const Instruction& instruction) {
  const auto& [op, operands, immediate, address, step] = instruction;
  auto hash = static_cast<std::size_t>(op);
  for (const int part : {operands[0], operands[1], operands[2], immediate, address.offset,
                         address.strides, static_cast<int>(address.base)}) {
    hash = hash * 1000003 + part;
  }
  return (hash ^ hash >> 32) * 0x9E3779B97F4A7C15 >> 32;
}

}  // namespace

Value& Builder::slot_for(const Instruction& instruction) {
  for (std::size_t index = hash_of(instruction);; ++index) {
    Value& slot = known_[index & (known_.size() - 1)];
    if (slot < block_start_ || program_.instructions[slot] == instruction) return slot;
  }
}

void Builder::grow_known() {
  const std::vector<Instruction>& instructions = program_.instructions;
  known_.assign(std::bit_ceil(8 * instructions.size() + 1024), kNoValue);
  for (Value value = block_start_; value < std::ssize(instructions); ++value) {
    if (can_merge(instructions[value].op)) slot_for(instructions[value]) = value;
  }
}

Value Builder::emit(const Instruction& instruction) {
  if (++requests_ > kMostRequests) {
    fail(Fault::unsupported,
         "it needs over {} operations; use smaller blocks, fewer slices or a shorter `value`",
         kMostRequests);
  }
  const auto next = static_cast<Value>(program_.instructions.size());
  if (has_trait(instruction.op, kControl)) block_start_ = next;
  if (can_merge(instruction.op)) {
    if (2 * (next - block_start_) >= std::ssize(known_)) grow_known();
    Value& slot = slot_for(instruction);
    if (slot >= block_start_) return slot;
    slot = next;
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
Value Builder::gather(const Address& table, Value index) {
  return emit({Op::gather_lanes, {index, kNoValue, kNoValue}, 0, table});
}

Value Builder::gather(const Address& table, Value indices, int byte) {
  return emit({Op::gather_bytes, {indices, kNoValue, kNoValue}, byte, table});
}

Value Builder::multiply_add(Value sum, Value a, Value b) {
  return sum == kNoValue ? (*this)(Op::multiply_float, a, b) : (*this)(Op::multiply_add, sum, a, b);
}

Value Builder::add_pair_products(Value sum, Value a, Value b) {
  if (sum != kNoValue && target().has_vnni()) return (*this)(Op::dot16_add, sum, a, b);
  return accumulate(Op::add32, sum, (*this)(Op::dot16_pairs, a, b));
}

Value Builder::or_masked(Value sum, Value bits, std::uint32_t mask) {
  if (sum != kNoValue && target().has(kAvx512))
    return (*this)(Op::or_masked, sum, bits, splat(mask));
  return accumulate(Op::bit_or, sum, (*this)(Op::bit_and, bits, splat(mask)));
}

Value Builder::join_bits(Value sum, Value bits) {
  if (sum == kNoValue) return bits;
  Instruction last = program_.instructions[bits];
  if (last.op == Op::bit_and && target().has(kAvx512))
    return (*this)(Op::or_masked, sum, last.operands[0], last.operands[1]);
  if (last.op != Op::add_where_set8 || last.operands[0] != splat(0))
    return (*this)(Op::bit_or, sum, bits);
  last.operands[0] = sum;
  return emit(last);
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

Value Builder::xor_bits(Value a, std::array<std::uint8_t, 8> sources) {
  std::ranges::reverse(sources);
  return (*this)(Op::xor_bits8, a, pattern(std::as_bytes(std::span(sources))));
}

Value Builder::unsigned_byte(Value a, int byte) {
  if (byte == 0) return (*this)(Op::bit_and, a, splat(0xFF));
  if (byte == 3) return shift(Op::shift_right32, a, 24);
  return move_bytes(a, {byte, -1, -1, -1});
}

Value Builder::half_to_float(Value a) {
  const Instruction source = program_.instructions[a];
  // AVX-512 drops the high half of a lane by itself.
  if (target().has(kAvx512) && source.op == Op::bit_and && source.operands[1] == splat(0xFFFF))
    return (*this)(Op::half_to_float, source.operands[0]);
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
