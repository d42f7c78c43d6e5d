#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "jit/isa.hpp"

namespace qj {

// Each flag means that both the CPU and the operating system support the instructions.
struct Cpu {
  std::string name;
  bool avx2 = false;  // with FMA and F16C
  bool avx_vnni = false;
  bool avx512 = false;  // F, BW, DQ and VL
  bool avx512_vnni = false;
  std::size_t l1_bytes = 32 << 10;
  std::size_t l2_bytes = 256 << 10;

  bool runs(Isa isa) const;
};

const Cpu& host_cpu();

struct IsaChoice {
  Isa isa;
  std::string reason;
};

// The best ISA under both caps. `variable` is the text of QUANTJIT_ISA, or null.
IsaChoice choose_isa(const Cpu& cpu, std::optional<Isa> option, const char* variable);

}  // namespace qj
