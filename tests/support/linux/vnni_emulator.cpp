#include "support/linux/vnni_emulator.hpp"

#include <Zydis/Zydis.h>
#include <cpuid.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace test {
namespace {

using Vector = std::array<std::uint8_t, 64>;

// The XSAVE components that hold parts of vector registers.
enum Component { kLow128 = 1, kHigh128 = 2, kHigh256 = 6, kUpperSixteen = 7 };

struct Area {
  unsigned offset = 160;
  unsigned size = 256;
};

std::array<Area, 8> areas;
std::atomic<std::uint64_t> emulated = 0;

// Calls visit(stored, byte of the register, size) for each part of a register.
template <class Visit>
void for_parts(const ucontext_t& context, int index, int bytes, Visit visit) {
  auto* state = reinterpret_cast<std::uint8_t*>(context.uc_mcontext.fpregs);
  const auto part = [&](Component component, int at, int size) {
    // A component that is marked unused reads as zero, whatever its bytes are.
    std::uint8_t& in_use = state[512];
    if ((in_use >> component & 1) == 0)
      std::memset(state + areas[component].offset, 0, areas[component].size);
    in_use |= 1 << component;
    visit(state + areas[component].offset + index % 16 * size, at, size);
  };
  if (index >= 16) return part(kUpperSixteen, 0, 64);
  part(kLow128, 0, 16);
  part(kHigh128, 16, 16);
  if (bytes == 64) part(kHigh256, 32, 32);
}

std::uint64_t general_register(const ucontext_t& context, ZydisRegister reg) {
  constexpr std::array kSlots = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                 REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                 REG_R12, REG_R13, REG_R14, REG_R15};
  if (reg == ZYDIS_REGISTER_NONE) return 0;
  return context.uc_mcontext
      .gregs[reg == ZYDIS_REGISTER_RIP ? REG_RIP : kSlots[ZydisRegisterGetId(reg)]];
}

template <class T>
const T* as_pointer(std::uint64_t address) {
  return reinterpret_cast<const T*>(address);  // NOLINT(performance-no-int-to-ptr): from a register
}

Vector read_operand(const ucontext_t& context, const ZydisDecodedOperand& operand) {
  Vector value{};
  if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY) {
    const std::uint64_t address = general_register(context, operand.mem.base) +
                                  operand.mem.disp.value +
                                  general_register(context, operand.mem.index) * operand.mem.scale;
    std::memcpy(value.data(), as_pointer<void>(address), operand.size / 8);
  } else {
    for_parts(context, ZydisRegisterGetId(operand.reg.value), operand.size / 8,
              [&](const std::uint8_t* stored, int at, int size) {
                std::memcpy(&value[at], stored, size);
              });
  }
  return value;
}

void emulate(int /*signal*/, siginfo_t* /*info*/, void* saved) {
  ucontext_t& context = *static_cast<ucontext_t*>(saved);
  greg_t& rip = context.uc_mcontext.gregs[REG_RIP];
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands{};
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, as_pointer<void>(rip), 15, &instruction,
                                           operands.data())) ||
      (instruction.mnemonic != ZYDIS_MNEMONIC_VPDPBUSD &&
       instruction.mnemonic != ZYDIS_MNEMONIC_VPDPWSSD)) {
    std::abort();
  }
  rip += instruction.length;
  std::array<std::uint32_t, 16> sums{};
  std::memcpy(sums.data(), read_operand(context, operands[0]).data(), sizeof sums);
  const Vector codes = read_operand(context, operands[instruction.operand_count_visible - 2]);
  const Vector x = read_operand(context, operands[instruction.operand_count_visible - 1]);
  if (instruction.mnemonic == ZYDIS_MNEMONIC_VPDPBUSD) {
    for (std::size_t i = 0; i < codes.size(); ++i)
      sums[i / 4] += codes[i] * static_cast<std::int8_t>(x[i]);
  } else {
    using Words = std::array<std::int16_t, 32>;
    const auto left = std::bit_cast<Words>(codes);
    const auto right = std::bit_cast<Words>(x);
    for (std::size_t i = 0; i < left.size(); ++i) sums[i / 2] += left[i] * right[i];
  }
  for_parts(
      context, ZydisRegisterGetId(operands[0].reg.value), operands[0].size / 8,
      [&](std::uint8_t* stored, int at, int size) { std::memcpy(stored, &sums[at / 4], size); });
  ++emulated;
}

}  // namespace

VnniEmulator::VnniEmulator() {
  for (const Component component : {kHigh128, kHigh256, kUpperSixteen}) {
    unsigned flags = 0;
    unsigned reserved = 0;
    __get_cpuid_count(0xD, component, &areas[component].size, &areas[component].offset, &flags,
                      &reserved);
  }
  struct sigaction action = {};
  action.sa_sigaction = emulate;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, &previous_);
}

VnniEmulator::~VnniEmulator() { sigaction(SIGILL, &previous_, nullptr); }

std::uint64_t VnniEmulator::instructions() { return emulated; }

}  // namespace test
