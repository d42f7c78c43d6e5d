#pragma once

#include <string>

#include "dispatch/kernels/kernel.hpp"

namespace qj {

// Under QUANTJIT_PERF_MAP=1, tells `perf` the kernel's name. Returns why that failed, or nothing.
std::string add_to_perf_map(const std::string& name, const Kernel& kernel);
std::string add_to_perf_map(const std::string& name, const Executable& code);

}  // namespace qj
