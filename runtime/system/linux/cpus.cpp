#include "runtime/system/cpus.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <set>
#include <string>
#include "formats/arithmetic.hpp"
#include "runtime/system/libraries.hpp"
#include "runtime/system/linux/cgroups.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

using CpuMask = std::array<cpu_set_t, kMostCpus / CPU_SETSIZE>;

void set_affinity(pthread_t thread, const CpuList& cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  pthread_setaffinity_np(thread, sizeof mask, mask.data());
}

// A file such as "0-3,8".
CpuList read_number_list(const fs::path& path) {
  std::ifstream file(path);
  CpuList numbers;
  char separator = ',';
  for (int number = 0; file >> number; file >> separator) {
    for (int next = separator == '-' ? numbers.back() + 1 : number; next <= number; ++next)
      numbers.push_back(next);
  }
  return numbers;
}

// Under OMP_PROC_BIND, libgomp binds the main thread to one of these as soon as it is loaded.
std::vector<CpuList> openmp_places() {
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD), dlclose);
  if (!library) return {};
  const auto count_places = function_in<int()>(library.get(), "omp_get_num_places");
  const auto count_cpus = function_in<int(int)>(library.get(), "omp_get_place_num_procs");
  const auto list_cpus = function_in<void(int, int*)>(library.get(), "omp_get_place_proc_ids");
  std::vector<CpuList> places(count_places != nullptr ? count_places() : 0);
  for (int place = 0; place < std::ssize(places); ++place) {
    places[place].resize(count_cpus(place));
    list_cpus(place, places[place].data());
  }
  return places;
}

// "max", -1 and a missing file all mean no limit.
long limit_by_quota(const fs::path& group, long cpus) {
  long quota = 0;
  long period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::min(cpus, ceil_div(quota, period)) : cpus;
}

}  // namespace

int count_online_cpus() { return sysconf(_SC_NPROCESSORS_ONLN); }

bool system_describes_cpus() {
  return std::ranges::all_of(std::array{"/proc/cpuinfo", "/sys/devices/system/cpu/possible",
                                        "/sys/devices/system/cpu/present"},
                             [](const char* file) { return access(file, R_OK) == 0; });
}

int current_cpu() { return sched_getcpu(); }

CpuList affinity_cpus() {
  CpuMask mask{};
  CpuList cpus;
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return cpus;
  for (int cpu = 0; cpu < 8 * sizeof mask; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

int cpus_within_quotas(int cpus, const fs::path& root) {
  for (const fs::path& group : cgroup_folders("cpu", root)) cpus = limit_by_quota(group, cpus);
  return cpus;
}

CpuList usable_cpus() {
  CpuList own = affinity_cpus();
  const std::vector<CpuList> places = openmp_places();
  if (std::ranges::find(places, own) == places.end()) return own;
  std::set<int> all;
  for (const CpuList& place : places) all.insert(place.begin(), place.end());
  return {all.begin(), all.end()};
}

std::vector<CpuList> cpus_by_node(const CpuList& cpus, const fs::path& root) {
  const fs::path folder = root / "sys/devices/system/node";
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

void confine(std::thread& thread, const CpuList& cpus) {
  set_affinity(thread.native_handle(), cpus);
}

void confine_this_thread(const CpuList& cpus) { set_affinity(pthread_self(), cpus); }

void nap(std::chrono::microseconds time) { std::this_thread::sleep_for(time); }

}  // namespace qj
