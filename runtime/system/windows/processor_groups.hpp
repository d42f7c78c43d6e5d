// Windows divides the CPUs into groups of up to 64, and an affinity covers only one of them. Here a
// CPU's number is 64 times its group, plus its place in that.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "runtime/system/cpus.hpp"

namespace qj {

inline constexpr int kGroupCpus = 64;

struct CpusOfGroup {
  int group = 0;
  std::uint64_t mask = 0;

  void append_to(CpuList& cpus) const {
    for (int place = 0; place < kGroupCpus; ++place) {
      if ((mask >> place & 1) != 0) cpus.push_back(group * kGroupCpus + place);
    }
  }
};

// The part of `cpus` for the next thread. Groups take turns, as long as they have a CPU left.
inline CpusOfGroup group_in_turn(CpuList cpus, std::size_t turn) {
  std::ranges::stable_sort(cpus, {}, [](int cpu) { return cpu % kGroupCpus; });
  CpusOfGroup part = {.group = cpus[turn % cpus.size()] / kGroupCpus};
  for (const int cpu : cpus) {
    if (cpu / kGroupCpus == part.group) part.mask |= std::uint64_t{1} << cpu % kGroupCpus;
  }
  return part;
}

}  // namespace qj
