#pragma once

#include <array>

namespace qj {

// The values are those of qj_isa, in order of preference.
enum class Isa { scalar = 1, avx2, avx_vnni, avx512, avx512_vnni };

inline constexpr std::array kIsas = {Isa::scalar, Isa::avx2, Isa::avx_vnni, Isa::avx512,
                                     Isa::avx512_vnni};

constexpr const char* isa_name(Isa isa) {
  constexpr std::array kNames = {"scalar", "avx2", "avx-vnni", "avx512", "avx512-vnni"};
  return kNames[static_cast<int>(isa) - 1];
}

constexpr bool is_avx512(Isa isa) { return isa >= Isa::avx512; }
constexpr bool has_vnni(Isa isa) { return isa == Isa::avx_vnni || isa == Isa::avx512_vnni; }
// 32-bit lanes in a vector.
constexpr int lane_count(Isa isa) { return is_avx512(isa) ? 16 : 8; }
constexpr int vector_bytes(Isa isa) { return 4 * lane_count(isa); }
constexpr int register_count(Isa isa) { return is_avx512(isa) ? 32 : 16; }

}  // namespace qj
