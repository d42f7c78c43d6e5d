#pragma once

#include <filesystem>

namespace qj {

// The CPUs that the affinity mask and the cgroup quotas allow. /proc and /sys lie under `root`.
int usable_cpus(const std::filesystem::path& root = "/");

}  // namespace qj
