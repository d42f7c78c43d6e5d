// Which CPUs a thread may use, and which memory lies near them. Tests give a `root` of their own,
// under which the files that describe the machine lie.
#pragma once

#include <chrono>
#include <filesystem>
#include <thread>
#include <vector>

namespace qj {

using CpuList = std::vector<int>;  // ascending
inline constexpr int kMostCpus = 8192;

int count_online_cpus();
// Whether the files from which cpuinfo learns of names and caches can be read.
bool system_describes_cpus();

// The one that runs the calling thread just now.
int current_cpu();
// Those of the calling thread; empty if the system does not tell.
CpuList affinity_cpus();
// The same, or if OpenMP has bound the thread, all that OpenMP was given.
CpuList usable_cpus();
// How many of `cpus` the quotas of a container allow.
int cpus_within_quotas(int cpus, const std::filesystem::path& root);
// `cpus` by NUMA node, without the nodes that have none of them.
std::vector<CpuList> cpus_by_node(const CpuList& cpus, const std::filesystem::path& root = "/");

// If the system refuses, the thread only keeps the CPUs that it has.
void confine(std::thread& thread, const CpuList& cpus);
void confine_this_thread(const CpuList& cpus);

// Sleeps for about `time`, even if that is under a millisecond.
void nap(std::chrono::microseconds time);

// While it lives, the calling thread stays on `cpus`.
class Confinement {
 public:
  explicit Confinement(const CpuList& cpus) { confine_this_thread(cpus); }
  Confinement(const Confinement&) = delete;
  Confinement& operator=(const Confinement&) = delete;
  ~Confinement() { confine_this_thread(before_); }

 private:
  CpuList before_ = affinity_cpus();
};

}  // namespace qj
