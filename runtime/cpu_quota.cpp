#include "runtime/cpu_quota.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string>

#include "formats/arithmetic.hpp"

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

int usable_cpus(const fs::path& root) {
  long cpus = affinity_cpus();
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    fs::path group = root / "sys/fs/cgroup" / controllers;
    cpus = limit_by_quota(group, cpus);
    for (const fs::path& part : fs::path(path).relative_path())
      cpus = limit_by_quota(group /= part, cpus);
  }
  return static_cast<int>(cpus);
}

}  // namespace qj
