#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "jit/target.hpp"

namespace qj {

// Those that have default tunings of their own.
enum class Core { other, zen4, zen5 };

// A flag means that both the CPU and the operating system support that Feature.
struct Cpu {
  std::string name;
  bool avx2 = false;  // with FMA and F16C
  bool avx_vnni = false;
  bool avx512 = false;  // F, BW, DQ and VL
  bool avx512_vnni = false;
  bool avx512_vbmi = false;  // with GFNI
  bool avx512_bf16 = false;
  bool amx = false;  // for bytes and bf16; the system may still refuse a process the tiles
  Core core = Core::other;
  std::size_t l1_bytes = 32 << 10;
  std::size_t l2_bytes = 256 << 10;

  bool runs(Isa isa) const;
  // What kernels for that ISA may use on this CPU.
  Target target(Isa isa) const;
};

struct CpuidBits {
  std::uint32_t leaf1_ecx = 0;
  std::uint32_t leaf7_ebx = 0;
  std::uint32_t leaf7_ecx = 0;
  std::uint32_t leaf7_1_eax = 0;
  std::uint64_t xcr0 = 0;  // the registers that the operating system saves
  std::uint32_t leaf1_eax = 0;
  std::uint32_t leaf7_edx = 0;
};

Cpu cpu_with(const CpuidBits& bits);
const Cpu& host_cpu();

struct IsaChoice {
  Isa isa;
  std::string reason;
};

// The best ISA under both caps. `variable` is the text of QUANTJIT_ISA, or null.
IsaChoice choose_isa(const Cpu& cpu, std::optional<Isa> option, const char* variable);

}  // namespace qj
