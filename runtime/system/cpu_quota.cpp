#include "runtime/system/cpu_quota.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <set>
#include <string>

#include "formats/arithmetic.hpp"
#include "runtime/system/cgroups.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

// Under OMP_PROC_BIND, libgomp binds the main thread to one of these as soon as it is loaded.
std::vector<CpuList> openmp_places() {
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD), dlclose);
  if (!library) return {};
  const auto count_places = reinterpret_cast<int (*)()>(dlsym(library.get(), "omp_get_num_places"));
  const auto count_cpus =
      reinterpret_cast<int (*)(int)>(dlsym(library.get(), "omp_get_place_num_procs"));
  const auto list_cpus =
      reinterpret_cast<void (*)(int, int*)>(dlsym(library.get(), "omp_get_place_proc_ids"));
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

}  // namespace qj
