// Encodes allocated instructions. This is the only place that knows ymm from zmm.
#include "jit/x86/assembler.hpp"

#include <memory>

#include "formats/arithmetic.hpp"
#include "formats/error.hpp"
#include "jit/x86/frame.hpp"

namespace qj {
namespace {

using Xbyak::Xmm;
using Xbyak::Ymm;

constexpr std::size_t kMostInstructions = 1 << 19;
constexpr int kMostFrameBytes = 256 << 10;

class Assembler : public Xbyak::CodeGenerator {
 public:
  // With a buffer of ours, Xbyak neither allocates nor changes any page's protection.
  Assembler(const Program& program, const Allocation& allocation, std::uint8_t* buffer,
            std::size_t size)
      : CodeGenerator(size, buffer),
        target_(program.target),
        wide_(target_.has(kAvx512)),
        frame_(*this, program, allocation) {
    db(program.constants.data(), program.constants.size());
    // Clang's sanitizers read the bytes before a function that is called through a pointer.
    if (program.constants.empty()) nop(16);
    entry = getSize();
    frame_.enter();
    for (const MachineInstruction& instruction : allocation.instructions) encode(instruction);
    frame_.leave();
  }

  std::size_t entry = 0;

 private:
  Ymm vector(int index) const { return wide_ ? Xbyak::Zmm(index) : Ymm(index); }
  Ymm total(int index) const { return vector(target_.registers() - 1 - index); }

  void encode(const MachineInstruction& in) {
    if (in.op == Op::loop) return frame_.begin_loop(in.immediate);
    if (in.op == Op::end_loop) return frame_.end_loop();
    if (in.op == Op::advance) return frame_.advance(in.address);
    if (in.op == Op::step) return frame_.step(in.address.base);
    if (in.op == Op::rewind) return frame_.rewind(in.address.base);
    if (in.op == Op::total) return vmovaps(vector(in.result), total(in.immediate));
    if (is_on_tiles(in.op)) return encode_on_tiles(in);
    if (has_trait(in.op, kAccess)) return encode_access(in);

    std::array<Ymm, 3> registers;
    int last = 0;
    for (int slot = 0; slot < 3 && in.operands[slot] != kNoRegister; last = slot++) {
      if (in.operands[slot] != kInMemory) registers[slot] = vector(in.operands[slot]);
    }
    if (in.operands[last] == kInMemory) {
      const Xbyak::Address memory = frame_.memory(in.address);
      compute(in, registers, in.broadcasts ? ptr_b[memory.getRegExp()] : memory);
    } else {
      compute(in, registers, registers[last]);
    }
  }

  void encode_access(const MachineInstruction& in) {
    if (in.op == Op::prefetch) return prefetcht1(frame_.memory(in.address));
    if (in.op == Op::prefetch_near) return prefetcht0(frame_.memory(in.address));
    if (in.op == Op::prefetch_listed)
      return prefetcht1(frame_.memory_at_offset(in.step.base, in.address));
    if (in.op == Op::store) return vmovups(frame_.memory(in.address), vector(in.operands[0]));
    const Ymm result = vector(in.result);
    switch (in.op) {
      case Op::load16: return vpmovzxwd(result, frame_.memory(in.address));
      case Op::load8: return vpmovzxbd(result, frame_.memory(in.address));
      case Op::load8_signed: return vpmovsxbd(result, frame_.memory(in.address));
      case Op::load_half: return vcvtph2ps(result, frame_.memory(in.address));
      case Op::broadcast: return vbroadcastss(result, frame_.memory(in.address));
      case Op::broadcast_half: return broadcast_half(result, frame_.memory(in.address));
      case Op::broadcast_bytes:
        return broadcast_bytes(result, frame_.memory(in.address), in.immediate);
      case Op::load_rows: return load_rows(in);
      case Op::load_lanes: return load_lanes(in);
      case Op::gather_lanes:
      case Op::gather_bytes: return gather(in);
      default: return vmovups(result, frame_.memory(in.address));
    }
  }

  void encode_on_tiles(const MachineInstruction& in) {
    const Xbyak::Tmm tile(in.immediate);
    const Xbyak::Tmm x(kFirstTileOfX + in.immediate / 2);
    const Xbyak::Tmm w(kFirstTileOfW + in.immediate % 2);
    switch (in.op) {
      case Op::tile_load: return tileloadd(tile, frame_.rows_at(in.address, in.step.offset));
      case Op::tile_store: return tilestored(frame_.rows_at(in.address, in.step.offset), tile);
      case Op::tile_dot8_quads: return tdpbsud(tile, x, w);
      case Op::tile_dot_bfloats: return tdpbf16ps(tile, x, w);
      default: return tilezero(tile);
    }
  }

  void broadcast_half(const Ymm& result, const Xbyak::Address& from) {
    const Xmm halves = wide_ ? Ymm(result.getIdx()) : Xmm(result.getIdx());
    vpbroadcastw(halves, from);
    vcvtph2ps(result, halves);
  }

  void broadcast_bytes(const Ymm& result, const Xbyak::Address& from, int bytes) {
    switch (bytes) {
      case 1: return vpbroadcastb(result, from);
      case 2: return vpbroadcastw(result, from);
      case 4: return vpbroadcastd(result, from);
      case 8: return vpbroadcastq(result, from);
      default: return wide_ ? vbroadcasti32x4(result, from) : vbroadcasti128(result, from);
    }
  }

  void insert_part(const Ymm& whole, const Xbyak::Operand& part, int index) {
    wide_ ? vinserti32x4(whole, whole, part, index) : vinserti128(whole, whole, part, index);
  }

  void exclusive_or(const Xmm& result, const Xmm& a, const Xbyak::Operand& b) {
    wide_ ? vpxord(result, a, b) : vpxor(result, a, b);
  }

  void load_rows(const MachineInstruction& in) {
    vmovups(Xmm(in.result), frame_.memory(in.address));
    for (int part = 1; part < target_.lanes() / 4; ++part) {
      insert_part(vector(in.result), frame_.memory(in.address.plus(in.step, part)), part);
    }
  }

  // Fills each lane with `bytes` bytes from address_of(lane).
  template <class AddressOf>
  void insert_lanes(const MachineInstruction& in, int bytes, AddressOf address_of) {
    for (int part = 0; part < target_.lanes() / 4; ++part) {
      const Xmm four(part == 0 ? in.result : in.scratch);
      if (bytes != 4) exclusive_or(four, four, four);
      for (int lane = 0; lane < 4; ++lane) {
        const Xbyak::Address from = address_of(4 * part + lane);
        if (bytes == 4) lane == 0 ? vmovd(four, from) : vpinsrd(four, four, from, lane);
        if (bytes == 2) vpinsrw(four, four, from, 2 * lane);
        if (bytes == 1) vpinsrb(four, four, from, 4 * lane);
      }
      if (part != 0) insert_part(vector(in.result), four, part);
    }
  }

  void load_lanes(const MachineInstruction& in) {
    insert_lanes(in, in.immediate,
                 [&](int lane) { return frame_.memory(in.address.plus(in.step, lane)); });
  }

  void gather(const MachineInstruction& in) {
    const Xbyak::Reg64 constants = frame_.gather_registers().constants;
    const Xbyak::Reg64 index = frame_.gather_registers().index;
    insert_lanes(in, 4, [&](int lane) {
      const Xbyak::RegExp from = frame_.memory(in.step.plus({.offset = 4}, lane)).getRegExp();
      in.op == Op::gather_bytes ? movzx(index.cvt32(), byte[from + in.immediate])
                                : mov(index.cvt32(), dword[from]);
      return ptr[constants + index * 4 + in.address.offset];
    });
  }

  void compare(Op op, const Ymm& result, const Ymm& a, const Xbyak::Operand& b) {
    if (op == Op::equal8) wide_ ? vpcmpeqb(k1, a, b) : vpcmpeqb(result, a, b);
    if (op == Op::equal32) wide_ ? vpcmpeqd(k1, a, b) : vpcmpeqd(result, a, b);
    if (op == Op::greater8) wide_ ? vpcmpgtb(k1, a, b) : vpcmpgtb(result, a, b);
    if (wide_) op == Op::equal32 ? vpmovm2d(result, k1) : vpmovm2b(result, k1);
  }

  void half_to_float(const Ymm& result, const Ymm& a) {
    if (wide_) {
      vpmovdw(Ymm(result.getIdx()), a);
      vcvtph2ps(result, Ymm(result.getIdx()));
    } else {
      vpackusdw(result, a, a);
      vpermq(result, result, 0b1000);
      vcvtph2ps(result, Xmm(result.getIdx()));
    }
  }

  void halves_to_bfloats(const Ymm& result, const Ymm& a, const Ymm& upper) {
    vextracti64x4(Ymm(upper.getIdx()), Xbyak::Zmm(a.getIdx()), 1);
    vcvtph2ps(upper, Ymm(upper.getIdx()));
    vcvtph2ps(result, Ymm(a.getIdx()));
    vcvtne2ps2bf16(result, upper, result);
  }

  // `last` is the last operand, which may be in memory.
  void compute(const MachineInstruction& in, const std::array<Ymm, 3>& operands,
               const Xbyak::Operand& last) {
    const Ymm result = has_trait(in.op, kEffect) ? total(in.immediate) : vector(in.result);
    const auto& [a, b, c] = operands;
    const auto count = static_cast<std::uint8_t>(in.immediate);
    const auto encoding = wide_ ? Xbyak::EvexEncoding : Xbyak::VexEncoding;
    switch (in.op) {
      case Op::move:
      case Op::set_total: return vmovaps(result, a);
      case Op::add_to_total: return vfmadd231ps(result, a, last);
      case Op::dot_bfloats_to_total: return vdpbf16ps(result, a, last);
      case Op::dot8_quads_to_total: return vpdpbusd(result, a, last, encoding);
      case Op::add_to_total32: return vpaddd(result, result, last);
      case Op::dot16_to_total: return vpdpwssd(result, a, last, encoding);
      case Op::bit_and: return wide_ ? vpandd(result, a, last) : vpand(result, a, last);
      case Op::bit_or: return wide_ ? vpord(result, a, last) : vpor(result, a, last);
      case Op::bit_xor: return exclusive_or(result, a, last);
      case Op::and_not: return wide_ ? vpandnd(result, a, last) : vpandn(result, a, last);
      case Op::or_masked: return vpternlogd(result, b, last, 0xF8);
      case Op::add_where_set8:
        vptestmb(k1, b, c);
        return vpaddb(result | k1, result, frame_.memory(in.address));
      case Op::shift_left32: return vpslld(result, a, count);
      case Op::shift_right32: return vpsrld(result, a, count);
      case Op::shift_signed32: return vpsrad(result, a, count);
      case Op::shift_left_each: return vpsllvd(result, a, last);
      case Op::shift_right_each: return vpsrlvd(result, a, last);
      case Op::shift_left16: return vpsllw(result, a, count);
      case Op::shift_signed16: return vpsraw(result, a, count);
      case Op::add8: return vpaddb(result, a, last);
      case Op::add16: return vpaddw(result, a, last);
      case Op::add32: return vpaddd(result, a, last);
      case Op::subtract8: return vpsubb(result, a, last);
      case Op::subtract32: return vpsubd(result, a, last);
      case Op::saturating_add8: return vpaddusb(result, a, last);
      case Op::min8: return vpminub(result, a, last);
      case Op::multiply16: return vpmullw(result, a, last);
      case Op::multiply_high16: return vpmulhuw(result, a, last);
      case Op::absolute8: return vpabsb(result, last);
      case Op::absolute32: return vpabsd(result, last);
      case Op::max32: return vpmaxsd(result, a, last);
      case Op::multiply32: return vpmulld(result, a, last);
      case Op::equal8:
      case Op::equal32:
      case Op::greater8: return compare(in.op, result, a, last);
      case Op::shuffle8: return vpshufb(result, a, last);
      case Op::interleave_low32: return vpunpckldq(result, a, last);
      case Op::interleave_high32: return vpunpckhdq(result, a, last);
      case Op::interleave_low64: return vpunpcklqdq(result, a, last);
      case Op::interleave_high64: return vpunpckhqdq(result, a, last);
      case Op::permute32: return vpermps(result, a, last);
      case Op::permute_two32: return vpermi2ps(result, b, last);
      case Op::permute_two16: return vpermt2w(result, b, last);
      case Op::permute16: return vpermw(result, a, last);
      case Op::permute8: return vpermb(result, a, last);
      case Op::permute_two8: return vpermt2b(result, b, last);
      case Op::shift_into_bytes: return vpmultishiftqb(result, a, last);
      case Op::xor_bits8: return vgf2p8affineqb(result, a, last, 0);
      case Op::narrow_to_bfloats: return vcvtne2ps2bf16(result, a, last);
      case Op::halves_to_bfloats: return halves_to_bfloats(result, a, vector(in.scratch));
      case Op::dot_bfloats: return vdpbf16ps(result, b, last);
      case Op::select_bits: return vpternlogd(result, b, c, 0xD8);
      case Op::select32: return vblendvps(result, a, b, c);
      case Op::dot8_pairs: return vpmaddubsw(result, a, last);
      case Op::dot16_pairs: return vpmaddwd(result, a, last);
      case Op::dot8_quads: return vpdpbusd(result, b, last, encoding);
      case Op::dot16_add: return vpdpwssd(result, b, last, encoding);
      case Op::int_to_float: return vcvtdq2ps(result, last);
      case Op::half_to_float: return half_to_float(result, a);
      case Op::add_float: return vaddps(result, a, last);
      case Op::subtract_float: return vsubps(result, a, last);
      case Op::multiply_float: return vmulps(result, a, last);
      case Op::divide_float: return vdivps(result, a, last);
      case Op::root_float: return vsqrtps(result, last);
      case Op::max_float: return vmaxps(result, a, last);
      case Op::min_float: return vminps(result, a, last);
      case Op::multiply_add: return vfmadd231ps(result, b, last);
      case Op::scale_add: return vfmadd213ps(result, b, last);
      default: fail(Fault::internal, "operation {} has no encoding", static_cast<int>(in.op));
    }
  }

  Target target_;
  bool wide_;
  Frame frame_;
};

std::size_t count_loop_instructions(const Allocation& allocation, Target target) {
  std::vector<std::size_t> repeats = {1};
  std::size_t count = 0;
  for (const MachineInstruction& in : allocation.instructions) {
    if (in.op == Op::loop) repeats.push_back(repeats.back() * std::max(in.immediate, 1));
    const int size = in.op == Op::load_lanes          ? target.lanes() * 3 / 2
                     : in.op == Op::load_rows         ? target.lanes() / 4
                     : is_gather(in.op)               ? 2 * target.lanes() + 1
                     : in.op == Op::halves_to_bfloats ? 4
                     : in.op == Op::prefetch_listed   ? 2
                                                      : 1;
    count += repeats.back() * size;
    if (in.op == Op::end_loop) repeats.pop_back();
  }
  return count;
}

}  // namespace

MachineCode assemble(const Program& program) {
  const Allocation allocation = allocate_registers(program);
  const std::size_t loop_instructions = count_loop_instructions(allocation, program.target);
  if (loop_instructions > kMostInstructions) {
    fail(Fault::unsupported,
         "it needs {} instructions, and the limit is {}; use smaller blocks or fewer large tables",
         loop_instructions, kMostInstructions);
  }
  if (const int frame = program.local_bytes + allocation.spill_bytes; frame > kMostFrameBytes) {
    fail(Fault::unsupported, "it needs {} bytes of stack, and the limit is {}; use smaller blocks",
         frame, kMostFrameBytes);
  }
  // No instruction is longer than 15 bytes, and an operation adds at most two to its count.
  const std::size_t most = program.constants.size() + 45 * loop_instructions + 4096;
  const std::unique_ptr<std::uint8_t[]> storage(new std::uint8_t[most + 64]);
  const auto misalignment = reinterpret_cast<std::uintptr_t>(storage.get()) % 64;
  std::uint8_t* buffer = storage.get() + (64 - misalignment);
  try {
    const Assembler assembler(program, allocation, buffer, most);
    return {{buffer, buffer + assembler.getSize()}, assembler.entry, loop_instructions};
  } catch (const Xbyak::Error& error) {
    fail(Fault::internal, "the assembler failed: {}", error.what());
  }
}

}  // namespace qj
