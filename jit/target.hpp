// What the generator may use. Emitters ask a Target for the one feature that they need, so a new
// feature changes only the code that gains by it. Users choose among the presets, called ISAs.
#pragma once

#include <array>

namespace qj {

enum Feature : unsigned {
  kAvx2 = 1 << 0,        // with FMA and F16C
  kAvxVnni = 1 << 1,     // dot products of bytes in 256 bits
  kAvx512 = 1 << 2,      // F, BW, DQ and VL
  kAvx512Vnni = 1 << 3,  // dot products of bytes in 512 bits
  // These two join avx512-vnni on a CPU that has them.
  kAvx512Vbmi = 1 << 4,  // with GFNI: permutes, shifts and bit matrices for single bytes
  kAvx512Bf16 = 1 << 5,  // dot products of bf16
  kAmx = 1 << 6,         // tiles, with their products of bytes and of bf16
};

// The values are those of qj_isa, in order of preference.
enum class Isa { scalar = 1, avx2, avx_vnni, avx512, avx512_vnni, amx };

inline constexpr std::array kIsas = {Isa::scalar, Isa::avx2,        Isa::avx_vnni,
                                     Isa::avx512, Isa::avx512_vnni, Isa::amx};

// The ISA of the kernels that use no tiles, and of profiles' entries.
constexpr Isa vector_isa(Isa isa) { return isa == Isa::amx ? Isa::avx512_vnni : isa; }

struct Preset {
  const char* name;
  unsigned features;
};

constexpr Preset preset_of(Isa isa) {
  constexpr std::array<Preset, kIsas.size()> kPresets = {{
      {"scalar", 0},
      {"avx2", kAvx2},
      {"avx-vnni", kAvx2 | kAvxVnni},
      {"avx512", kAvx2 | kAvx512},
      {"avx512-vnni", kAvx2 | kAvx512 | kAvx512Vnni},
      {"amx", kAvx2 | kAvx512 | kAvx512Vnni | kAvx512Bf16 | kAmx},
  }};
  return kPresets[static_cast<int>(isa) - 1];
}

constexpr const char* isa_name(Isa isa) { return preset_of(isa).name; }

// A set of features. Every target calls by the System V convention.
class Target {
 public:
  constexpr explicit Target(unsigned features) : features_(features) {}
  constexpr Target(Isa isa) : Target(preset_of(isa).features) {}

  constexpr bool has(Feature feature) const { return (features_ & feature) != 0; }
  constexpr bool includes(Target other) const { return (other.features_ & ~features_) == 0; }
  constexpr Target with(Feature feature) const { return Target(features_ | feature); }
  constexpr bool operator==(const Target&) const = default;
  // At the width of its vectors.
  constexpr bool has_vnni() const { return has(has(kAvx512) ? kAvx512Vnni : kAvxVnni); }

  // Of 32 bits, in a vector.
  constexpr int lanes() const { return has(kAvx512) ? 16 : 8; }
  constexpr int vector_bytes() const { return 4 * lanes(); }
  constexpr int registers() const { return has(kAvx512) ? 32 : 16; }

 private:
  unsigned features_;
};

}  // namespace qj
