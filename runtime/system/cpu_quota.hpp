#pragma once

#include <filesystem>

#include "runtime/system/affinity.hpp"

namespace qj {

// How many of `cpus` the cgroup quotas allow. /proc and /sys lie under `root`.
int cpus_within_quotas(int cpus, const std::filesystem::path& root);

// The calling thread's CPUs, or if OpenMP has bound it, all that OpenMP was given.
CpuList usable_cpus();

}  // namespace qj
