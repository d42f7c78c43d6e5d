#pragma once

#include <filesystem>

namespace qj {

// How many of `cpus` the cgroup quotas allow. /proc and /sys lie under `root`.
int cpus_within_quotas(int cpus, const std::filesystem::path& root);
// The CPUs that the affinity mask and those quotas allow.
int usable_cpus();

}  // namespace qj
