// Which CPUs a thread may use, and which memory lies near them. It is all inline, for the plug-in.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace qj {

using CpuList = std::vector<int>;  // ascending
using CpuMask = std::array<cpu_set_t, 8>;

// Those of the calling thread; empty if the system does not tell.
inline CpuList affinity_cpus() {
  CpuMask mask{};
  CpuList cpus;
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return cpus;
  for (int cpu = 0; cpu < 8 * sizeof mask; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

// If the system refuses, the thread only keeps the CPUs that it has.
inline void confine(pthread_t thread, const CpuList& cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  pthread_setaffinity_np(thread, sizeof mask, mask.data());
}

// While it lives, the calling thread stays on `cpus`.
class Confinement {
 public:
  explicit Confinement(const CpuList& cpus) { confine(pthread_self(), cpus); }
  Confinement(const Confinement&) = delete;
  Confinement& operator=(const Confinement&) = delete;
  ~Confinement() { confine(pthread_self(), before_); }

 private:
  CpuList before_ = affinity_cpus();
};

// A file such as "0-3,8".
inline CpuList read_number_list(const std::filesystem::path& path) {
  std::ifstream file(path);
  CpuList numbers;
  char separator = ',';
  for (int number = 0; file >> number; file >> separator) {
    for (int next = separator == '-' ? numbers.back() + 1 : number; next <= number; ++next)
      numbers.push_back(next);
  }
  return numbers;
}

// `cpus` by NUMA node, without the nodes that have none of them. /sys lies under `root`.
inline std::vector<CpuList> cpus_by_node(const CpuList& cpus,
                                         const std::filesystem::path& root = "/") {
  const std::filesystem::path folder = root / "sys/devices/system/node";
  std::vector<CpuList> nodes;
  for (const int node : read_number_list(folder / "online")) {
    CpuList own;
    std::ranges::set_intersection(
        cpus, read_number_list(folder / ("node" + std::to_string(node)) / "cpulist"),
        std::back_inserter(own));
    if (!own.empty()) nodes.push_back(std::move(own));
  }
  return nodes.empty() ? std::vector<CpuList>{cpus} : nodes;
}

}  // namespace qj
