#include "dispatch/cpu.hpp"

#include <cpuinfo.h>
#include <strings.h>
#include <xbyak/xbyak_util.h>

#include "formats/error.hpp"

namespace qj {
namespace {

Cpu detect() {
  Cpu cpu;
  cpu.name = "an unknown CPU";
  const Xbyak::util::Cpu cpuid;
  using Feature = Xbyak::util::Cpu;
  // cpuinfo needs /sys, and its getters abort if it could not start.
  if (cpuinfo_initialize()) {
    cpu.avx2 = cpuinfo_has_x86_avx2() && cpuinfo_has_x86_fma3() && cpuinfo_has_x86_f16c();
    cpu.avx512 = cpu.avx2 && cpuinfo_has_x86_avx512f() && cpuinfo_has_x86_avx512bw() &&
                 cpuinfo_has_x86_avx512dq() && cpuinfo_has_x86_avx512vl();
    if (const cpuinfo_package* package = cpuinfo_get_package(0); package && package->name[0] != 0) {
      cpu.name = package->name;
    }
    if (const cpuinfo_cache* l1 = cpuinfo_get_l1d_cache(0)) cpu.l1_bytes = l1->size;
    if (const cpuinfo_cache* l2 = cpuinfo_get_l2_cache(0)) cpu.l2_bytes = l2->size;
  } else {
    cpu.avx2 = cpuid.has(Feature::tAVX2) && cpuid.has(Feature::tFMA) && cpuid.has(Feature::tF16C);
  }
  // Older releases of cpuinfo do not know AVX-VNNI.
  cpu.avx_vnni = cpu.avx2 && cpuid.has(Feature::tAVX_VNNI);
  cpu.avx512_vnni = cpu.avx512 && cpuid.has(Feature::tAVX512_VNNI);
  return cpu;
}

std::optional<Isa> parse_variable(const char* variable) {
  if (variable == nullptr || *variable == '\0') return {};
  for (const Isa isa : kIsas) {
    if (strcasecmp(variable, isa_name(isa)) == 0) return isa;
  }
  fail(Fault::argument,
       "QUANTJIT_ISA={} names no ISA; use scalar, avx2, avx-vnni, avx512 or avx512-vnni", variable);
}

}  // namespace

bool Cpu::runs(Isa isa) const {
  const std::array supported = {true, avx2, avx_vnni, avx512, avx512_vnni};
  return supported[static_cast<int>(isa) - 1];
}

const Cpu& host_cpu() {
  static const Cpu cpu = detect();
  return cpu;
}

IsaChoice choose_isa(const Cpu& cpu, std::optional<Isa> option, const char* variable) {
  IsaChoice choice = {Isa::scalar, "this CPU lacks AVX2, FMA or F16C"};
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
