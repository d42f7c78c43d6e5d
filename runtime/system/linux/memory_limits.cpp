#include "runtime/system/memory_limits.hpp"

#include <sys/resource.h>
#include <unistd.h>
#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include "runtime/system/linux/cgroups.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMachine = "/proc/meminfo";
constexpr const char* kProcess = "/proc/self/status";
constexpr std::uint64_t kStrictOvercommit = 2;

std::uint64_t minus(std::uint64_t a, std::uint64_t b) { return a - std::min(a, b); }

// Nothing for a missing file, or for the "max" of a cgroup without a limit.
std::optional<std::uint64_t> number_in(const fs::path& file) {
  if (std::uint64_t number = 0; std::ifstream(file) >> number) return number;
  return {};
}

// From lines such as "VmSize: 12 kB" and "active_file 4096".
std::optional<std::uint64_t> bytes_in(const fs::path& file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::string word;
    std::uint64_t number = 0;
    if (std::istringstream(line) >> word >> number && word == key)
      return line.ends_with("kB") ? number << 10 : number;
  }
  return {};
}

// The files of a memory cgroup, in versions 2 and 1.
struct GroupFiles {
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};
constexpr GroupFiles kGroupFiles[] = {
    {"memory.max", "memory.current", "active_file", "inactive_file"},
    {"memory.high", "memory.current", "active_file", "inactive_file"},
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"}};

}  // namespace

Memory physical_memory() {
  const std::uint64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  Memory memory{bytes_in(kMachine, "MemTotal:").value_or(installed),
                bytes_in(kMachine, "MemAvailable:").value_or(installed)};
  for (const fs::path& group : cgroup_folders("memory")) {
    for (const GroupFiles& files : kGroupFiles) {
      const auto limit = number_in(group / files.limit);
      if (!limit) continue;
      const std::uint64_t cache = bytes_in(group / "memory.stat", files.active_cache).value_or(0) +
                                  bytes_in(group / "memory.stat", files.inactive_cache).value_or(0);
      const std::uint64_t used = minus(number_in(group / files.usage).value_or(0), cache);
      memory = {std::min(memory.total, *limit), std::min(memory.free, minus(*limit, used))};
    }
  }
  return memory;
}

std::uint64_t swap_bytes() { return bytes_in(kMachine, "SwapTotal:").value_or(0); }

std::uint64_t private_resident_bytes() { return bytes_in(kProcess, "RssAnon:").value_or(0); }

std::vector<MappingLimit> mapping_limits() {
  std::vector<MappingLimit> limits;
  const auto add_rlimit = [&](const char* name, auto resource, const char* usage) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      limits.push_back({name, minus(limit.rlim_cur, bytes_in(kProcess, usage).value_or(0))});
  };
  add_rlimit("ulimit -v", RLIMIT_AS, "VmSize:");
  add_rlimit("ulimit -d", RLIMIT_DATA, "VmData:");
  if (number_in("/proc/sys/vm/overcommit_memory") == kStrictOvercommit) {
    limits.push_back({"strict overcommit", minus(bytes_in(kMachine, "CommitLimit:").value_or(0),
                                                 bytes_in(kMachine, "Committed_AS:").value_or(0))});
  }
  return limits;
}

}  // namespace qj
