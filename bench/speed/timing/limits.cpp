#include "speed/timing/limits.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <thread>

#include "io/terminal.hpp"
#include "speed/timing/compare.hpp"
#include "speed/timing/memory.hpp"

namespace jitbench {
namespace {

constexpr int kAttempts = 5;
constexpr std::uint64_t kPeakIterations = 1 << 22;
constexpr int kChains = 12;  // independent sums, which hide the latency

// Assembly, because a compiler would fold or hoist these loops. `step` adds to register \sum.
#define PEAK_LOOP(step)                                                                          \
  [] {                                                                                           \
    std::uint64_t left = kPeakIterations;                                                        \
    asm volatile("vzeroall\n1:\n.irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" step                       \
                 "\n.endr\ndec %0\njnz 1b\nvzeroupper"                                           \
                 : "+r"(left)                                                                    \
                 :                                                                               \
                 : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                   "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                \
  }
#define FMA_LOOP(v) PEAK_LOOP("vfmadd231ps %%" v "14, %%" v "15, %%" v "\\sum")
#define VNNI_LOOP(prefix, v) PEAK_LOOP(prefix "vpdpbusd %%" v "14, %%" v "15, %%" v "\\sum")
// Without VNNI, no kernel can do with less than a multiplication and a 16-bit addition.
#define PAIRS_LOOP(v)                                                                          \
  PEAK_LOOP("vpmaddubsw %%" v "14, %%" v "15, %%" v "13\nvpaddw %%" v "13, %%" v "\\sum, %%" v \
            "\\sum")

struct PeakLoops {
  Isa isa;
  int vector_bytes;
  void (*fma)();
  void (*integer_dot)();
};

const PeakLoops kPeakLoops[] = {
    {Isa::avx2, 32, FMA_LOOP("ymm"), PAIRS_LOOP("ymm")},
    {Isa::avx_vnni, 32, FMA_LOOP("ymm"), VNNI_LOOP("%{vex%} ", "ymm")},
    {Isa::avx512, 64, FMA_LOOP("zmm"), PAIRS_LOOP("zmm")},
    {Isa::avx512_vnni, 64, FMA_LOOP("zmm"), VNNI_LOOP("", "zmm")},
    {Isa::amx, 64, FMA_LOOP("zmm"), VNNI_LOOP("", "zmm")},  // the tiles have no roof here
};

// Each thread does `amount` of work. The best attempt counts, since other work can only slow one
// down.
double billions_a_second(double amount, std::uint64_t threads,
                         const std::function<void(std::uint64_t ith)>& work) {
  const auto on_threads = [&] {
    std::vector<std::jthread> others;
    for (std::uint64_t ith = 1; ith < threads; ++ith) others.emplace_back(work, ith);
    work(0);
  };
  double least = HUGE_VAL;
  for (int attempt = 0; attempt < kAttempts; ++attempt)
    least = std::min(least, seconds_per_call(on_threads));
  return 1e-9 * amount * threads / least;
}

const PeakLoops& peak_loops(Isa isa) {
  if (qj_isa_available(static_cast<qj_isa>(isa)) == 0) {
    fail("this CPU cannot run the ISA whose limits were asked for; leave out --isa");
  }
  return *std::ranges::find(kPeakLoops, isa, &PeakLoops::isa);
}

double peak(void (*loop)(), int products_per_step, std::uint64_t threads) {
  return billions_a_second(2.0 * products_per_step * kChains * kPeakIterations, threads,
                           [loop](std::uint64_t /*ith*/) { loop(); });
}

// One load brings in a whole line.
void read_lines(std::span<const std::byte> bytes, std::size_t streams) {
  constexpr std::size_t kAhead = 1024;
  const std::size_t gap = bytes.size() / streams;
  for (std::size_t offset = 0; offset < gap; offset += kCacheLineSize) {
    for (std::size_t at = offset; at < gap * streams; at += gap) {
      if (at + kAhead < bytes.size()) __builtin_prefetch(&bytes[at + kAhead]);
      [[maybe_unused]] const std::byte loaded = *static_cast<const volatile std::byte*>(&bytes[at]);
    }
  }
}

double read_speed(std::uint64_t threads) {
  const HugePages memory = allocate_huge_pages(kCycledBytes);
  std::memset(memory.get(), 1, kCycledBytes);
  const std::size_t part = kCycledBytes / threads;
  double best = 0;
  for (const std::size_t streams : {1, 4, 8}) {
    // Each thread reads as much as all of the memory, which dwarfs the cost of starting it.
    const auto read = [&](std::uint64_t ith) {
      for (std::uint64_t pass = 0; pass < threads; ++pass)
        read_lines({memory.get() + ith * part, part}, streams);
    };
    best = std::max(best, billions_a_second(1.0 * part * threads, threads, read));
  }
  return best;
}

}  // namespace

Limits measure_limits(Isa isa, std::uint64_t threads) {
  if (isa == Isa::scalar) return {read_speed(threads)};
  const PeakLoops& loops = peak_loops(isa);
  return {read_speed(threads), peak(loops.fma, loops.vector_bytes / 4, threads),
          peak(loops.integer_dot, loops.vector_bytes, threads)};
}

}  // namespace jitbench
