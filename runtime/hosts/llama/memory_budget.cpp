#include "memory_budget.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "runtime/system/cgroups.hpp"

namespace quantjit::llama {

MemoryBudget::MemoryBudget() {
  std::uint64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::filesystem::path& group : qj::cgroup_folders("memory")) {
    // Without a limit, a file holds no number.
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (std::uint64_t limit = 0; std::ifstream(group / file) >> limit)
        memory = std::min(memory, limit);
    }
  }
  left_ = memory / 4 * 3;
}

bool MemoryBudget::admit(const std::string& tensor, std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  std::uint64_t& held = admitted_[tensor];
  left_ += held;
  const bool fits = bytes <= left_;
  held = fits ? bytes : 0;
  left_ -= held;
  return fits;
}

}  // namespace quantjit::llama
