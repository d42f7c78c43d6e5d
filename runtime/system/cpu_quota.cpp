#include "runtime/system/cpu_quota.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string>

#include "formats/arithmetic.hpp"
#include "runtime/system/cgroups.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

int affinity_cpus() {
  std::array<cpu_set_t, 8> mask{};
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof mask, mask.data());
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

int usable_cpus() { return cpus_within_quotas(affinity_cpus(), "/"); }

}  // namespace qj
