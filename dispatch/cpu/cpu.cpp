#include "dispatch/cpu/cpu.hpp"

#include <cpuinfo.h>
#include <xbyak/xbyak_util.h>

#include <algorithm>

#include "formats/error.hpp"
#include "runtime/system/cpus.hpp"
#include "runtime/system/environment.hpp"

namespace qj {
namespace {

constexpr int kOsSavesState = 27;
constexpr std::uint32_t kZen3And4Family = 0x19;

bool has_bits(std::uint64_t word, std::initializer_list<int> bits) {
  return std::ranges::all_of(bits, [word](int bit) { return (word >> bit & 1) != 0; });
}

CpuidBits read_cpuid() {
  using Xbyak::util::Cpu;
  const auto leaf = [](std::uint32_t number, std::uint32_t part) {
    std::array<std::uint32_t, 4> registers{};
    Cpu::getCpuidEx(number, part, registers.data());
    return registers;
  };
  CpuidBits bits = {.leaf1_ecx = leaf(1, 0)[2], .leaf1_eax = leaf(1, 0)[0]};
  if (has_bits(bits.leaf1_ecx, {kOsSavesState})) bits.xcr0 = Cpu::getXfeature();
  if (leaf(0, 0)[0] < 7) return bits;
  const auto seventh = leaf(7, 0);
  bits.leaf7_ebx = seventh[1];
  bits.leaf7_ecx = seventh[2];
  bits.leaf7_edx = seventh[3];
  if (seventh[0] >= 1) bits.leaf7_1_eax = leaf(7, 1)[0];
  return bits;
}

// cpuinfo's feature getters are inline, and would misread a host's own copy of that library.
Cpu detect() {
  Cpu cpu = cpu_with(read_cpuid());
  cpu.name = "an unknown CPU";
  // cpuinfo prints errors without the system's files, and its getters abort if it could not start.
  if (!system_describes_cpus() || !cpuinfo_initialize()) return cpu;
  if (const cpuinfo_package* package = cpuinfo_get_package(0); package && package->name[0] != 0) {
    cpu.name = package->name;
  }
  if (const cpuinfo_cache* l1 = cpuinfo_get_l1d_cache(0)) cpu.l1_bytes = l1->size;
  if (const cpuinfo_cache* l2 = cpuinfo_get_l2_cache(0)) cpu.l2_bytes = l2->size;
  return cpu;
}

std::optional<Isa> parse_variable(const char* variable) {
  if (variable == nullptr || *variable == '\0') return {};
  for (const Isa isa : kIsas) {
    if (equal_ignoring_case(variable, isa_name(isa))) return isa;
  }
  fail(Fault::argument,
       "QUANTJIT_ISA={} names no ISA; use scalar, avx2, avx-vnni, avx512, avx512-vnni or amx",
       variable);
}

}  // namespace

Cpu cpu_with(const CpuidBits& bits) {
  Cpu cpu;
  cpu.avx2 = has_bits(bits.leaf1_ecx, {/*FMA*/ 12, kOsSavesState, /*AVX*/ 28, /*F16C*/ 29}) &&
             has_bits(bits.xcr0, {/*xmm*/ 1, /*ymm*/ 2}) &&
             has_bits(bits.leaf7_ebx, {/*BMI*/ 3, /*AVX2*/ 5, /*BMI2*/ 8});
  cpu.avx512 = cpu.avx2 && has_bits(bits.xcr0, {/*masks*/ 5, /*zmm*/ 6, /*16 more*/ 7}) &&
               has_bits(bits.leaf7_ebx, {/*F*/ 16, /*DQ*/ 17, /*BW*/ 30, /*VL*/ 31});
  cpu.avx_vnni = cpu.avx2 && has_bits(bits.leaf7_1_eax, {4});
  cpu.avx512_vnni = cpu.avx512 && has_bits(bits.leaf7_ecx, {11});
  cpu.avx512_vbmi = cpu.avx512 && has_bits(bits.leaf7_ecx, {/*VBMI*/ 1, /*GFNI*/ 8});
  cpu.avx512_bf16 = cpu.avx512 && has_bits(bits.leaf7_1_eax, {5});
  cpu.amx = cpu.avx512_vnni && cpu.avx512_bf16 &&
            has_bits(bits.xcr0, {/*config*/ 17, /*data*/ 18}) &&
            has_bits(bits.leaf7_edx, {/*BF16*/ 22, /*TILE*/ 24, /*INT8*/ 25});
  const std::uint32_t family = (bits.leaf1_eax >> 8 & 0xF) + (bits.leaf1_eax >> 20 & 0xFF);
  if (family == kZen3And4Family && cpu.avx512) cpu.core = Core::zen4;
  if (family > kZen3And4Family) cpu.core = Core::zen5;
  return cpu;
}

bool Cpu::runs(Isa isa) const {
  const auto bit = [](bool present, Feature feature) { return present ? feature : 0U; };
  return Target(bit(avx2, kAvx2) | bit(avx_vnni, kAvxVnni) | bit(avx512, kAvx512) |
                bit(avx512_vnni, kAvx512Vnni) | bit(avx512_bf16, kAvx512Bf16) | bit(amx, kAmx))
      .includes(isa);
}

Target Cpu::target(Isa isa) const {
  Target target = isa;
  if (isa >= Isa::avx512_vnni && avx512_vbmi) target = target.with(kAvx512Vbmi);
  if (isa == Isa::avx512_vnni && avx512_bf16) target = target.with(kAvx512Bf16);
  return target;
}

const Cpu& host_cpu() {
  static const Cpu cpu = detect();
  return cpu;
}

IsaChoice choose_isa(const Cpu& cpu, std::optional<Isa> option, const char* variable) {
  IsaChoice choice = {Isa::scalar, "this CPU lacks AVX2, FMA, F16C or BMI2"};
  for (const Isa isa : kIsas) {
    if (isa != Isa::scalar && cpu.runs(isa)) choice = {isa, "the best that this CPU has"};
  }
  const Isa best = choice.isa;
  for (const auto& [cap, source] :
       {std::pair(option, "the isa option"), std::pair(parse_variable(variable), "QUANTJIT_ISA")}) {
    if (!cap) continue;
    if (!cpu.runs(*cap)) {
      fail(Fault::unsupported, "{} asks for {}, which {} cannot run; use {} or leave it unset",
           source, isa_name(*cap), cpu.name, isa_name(best));
    }
    if (*cap < choice.isa) choice = {*cap, fmt::format("capped by {}", source)};
  }
  return choice;
}

}  // namespace qj
