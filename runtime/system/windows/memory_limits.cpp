#include "runtime/system/memory_limits.hpp"

#include <algorithm>

#include "runtime/system/windows/win32.hpp"
// It must follow windows.h.
#include <psapi.h>

namespace qj {
namespace {

std::uint64_t minus(std::uint64_t a, std::uint64_t b) { return a - std::min(a, b); }

MEMORYSTATUSEX machine_status() {
  MEMORYSTATUSEX status = {.dwLength = sizeof status};
  GlobalMemoryStatusEx(&status);
  return status;
}

// PagefileUsage is the private memory that the process was promised.
PROCESS_MEMORY_COUNTERS process_counters() {
  PROCESS_MEMORY_COUNTERS counters{};
  GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
  return counters;
}

// A job limits what is promised, touched or not. UINT64_MAX means no limit.
std::uint64_t limit_of_job() {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
  QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job, nullptr);
  const auto limit = [&](DWORD flag, std::uint64_t bytes) {
    return (job.BasicLimitInformation.LimitFlags & flag) != 0 ? bytes : UINT64_MAX;
  };
  return std::min(limit(JOB_OBJECT_LIMIT_PROCESS_MEMORY, job.ProcessMemoryLimit),
                  limit(JOB_OBJECT_LIMIT_JOB_MEMORY, job.JobMemoryLimit));
}

}  // namespace

// Memory that Windows has promised to others is not free, even if nobody has touched it.
Memory physical_memory() {
  const MEMORYSTATUSEX machine = machine_status();
  const std::uint64_t job = limit_of_job();
  return {std::min(machine.ullTotalPhys, job),
          std::min({machine.ullAvailPhys, machine.ullAvailPageFile,
                    minus(job, process_counters().PagefileUsage)})};
}

std::uint64_t swap_bytes() {
  const MEMORYSTATUSEX machine = machine_status();
  return minus(machine.ullTotalPageFile, machine.ullTotalPhys);
}

// At most so much: the working set also holds pages of files.
std::uint64_t private_resident_bytes() {
  const PROCESS_MEMORY_COUNTERS process = process_counters();
  return std::min(process.WorkingSetSize, process.PagefileUsage);
}

// The machine's commit limit is not among them, since Windows raises it by growing the page file.
std::vector<MappingLimit> mapping_limits() {
  const std::uint64_t job = limit_of_job();
  if (job == UINT64_MAX) return {};
  return {{"the job's memory limit", minus(job, process_counters().PagefileUsage)}};
}

}  // namespace qj
