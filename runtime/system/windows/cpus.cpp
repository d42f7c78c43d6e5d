#include "runtime/system/cpus.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <iterator>
#include <map>
#include <ratio>

#include "formats/arithmetic.hpp"
#include "runtime/system/windows/processor_groups.hpp"
#include "runtime/system/windows/win32.hpp"

namespace qj {
namespace {

CpuList cpus_of_group(int group) {
  CpuList cpus(GetActiveProcessorCount(group));
  for (int place = 0; place < std::ssize(cpus); ++place) cpus[place] = group * kGroupCpus + place;
  return cpus;
}

// Those to which the job confines its processes, or else all.
CpuList cpus_of_job() {
  CpuList cpus;
  std::array<GROUP_AFFINITY, kMostCpus / kGroupCpus> groups{};
  if (QueryInformationJobObject(nullptr, JobObjectGroupInformationEx, groups.data(), sizeof groups,
                                nullptr)) {
    for (const GROUP_AFFINITY& group : groups) CpusOfGroup{group.Group, group.Mask}.append_to(cpus);
    std::ranges::sort(cpus);
  }
  if (!cpus.empty()) return cpus;
  for (int group = 0; group < GetActiveProcessorGroupCount(); ++group)
    std::ranges::copy(cpus_of_group(group), std::back_inserter(cpus));
  return cpus;
}

void set_affinity(HANDLE thread, const CpuList& cpus) {
  if (cpus.empty()) return;
  static std::atomic<std::size_t> turn = 0;
  const auto [group, mask] = group_in_turn(cpus, turn++);
  const GROUP_AFFINITY affinity = {.Mask = mask, .Group = static_cast<WORD>(group)};
  SetThreadGroupAffinity(thread, &affinity, nullptr);
}

// Windows would otherwise keep the threads of a program without the focus on efficiency cores.
void ask_for_full_speed(HANDLE thread) {
  // THREAD_POWER_THROTTLING_STATE, which MinGW's headers lack.
  struct {
    ULONG version = 1;
    ULONG controlled = 1;  // the speed of execution
    ULONG throttled = 0;
  } state;
  SetThreadInformation(thread, ThreadPowerThrottling, &state, sizeof state);
}

}  // namespace

int count_online_cpus() { return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

bool system_describes_cpus() { return true; }

int current_cpu() {
  PROCESSOR_NUMBER cpu{};
  GetCurrentProcessorNumberEx(&cpu);
  return cpu.Group * kGroupCpus + cpu.Number;
}

CpuList affinity_cpus() {
  CpuList cpus;
  if (GROUP_AFFINITY own{}; GetThreadGroupAffinity(GetCurrentThread(), &own))
    CpusOfGroup{own.Group, own.Mask}.append_to(cpus);
  return cpus;
}

// A thread that has all of its group was not pinned, so other groups are as good.
CpuList usable_cpus() {
  CpuList own = affinity_cpus();
  const bool is_pinned = own.empty() || own != cpus_of_group(own[0] / kGroupCpus);
  return is_pinned ? own : cpus_of_job();
}

int cpus_within_quotas(int cpus, const std::filesystem::path& /*root*/) {
  constexpr int kWholeMachine = 10000;
  constexpr DWORD kHasMostRate = 0x10;  // JOB_OBJECT_CPU_RATE_CONTROL_MIN_MAX_RATE
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job{};
  QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &job, sizeof job, nullptr);
  int rate = 0;
  if ((job.ControlFlags & JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP) != 0) rate = job.CpuRate;
  if ((job.ControlFlags & kHasMostRate) != 0) rate = HIWORD(job.CpuRate);
  return rate == 0 ? cpus : std::min(cpus, ceil_div(rate * count_online_cpus(), kWholeMachine));
}

std::vector<CpuList> cpus_by_node(const CpuList& cpus, const std::filesystem::path& /*root*/) {
  std::map<USHORT, CpuList> by_number;
  for (const int cpu : cpus) {
    PROCESSOR_NUMBER processor = {.Group = static_cast<WORD>(cpu / kGroupCpus),
                                  .Number = static_cast<BYTE>(cpu % kGroupCpus)};
    USHORT node = 0;
    if (!GetNumaProcessorNodeEx(&processor, &node)) return {cpus};
    by_number[node].push_back(cpu);
  }
  std::vector<CpuList> nodes;
  nodes.reserve(by_number.size());
  for (const auto& [number, own] : by_number) nodes.push_back(own);
  return nodes.empty() ? std::vector<CpuList>{cpus} : nodes;
}

void confine(std::thread& thread, const CpuList& cpus) {
  HANDLE handle = thread.native_handle();
  set_affinity(handle, cpus);
  ask_for_full_speed(handle);
}

void confine_this_thread(const CpuList& cpus) { set_affinity(GetCurrentThread(), cpus); }

// A plain sleep lasts until the next tick of the system's timer, which may be 16 ms away.
void nap(std::chrono::microseconds time) {
  using Ticks = std::chrono::duration<LONGLONG, std::ratio<100, std::nano::den>>;
  const Handle timer = own(CreateWaitableTimerExW(
      nullptr, nullptr, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS));
  const LARGE_INTEGER from_now = {.QuadPart = -Ticks(time).count()};
  if (timer && SetWaitableTimer(timer.get(), &from_now, 0, nullptr, nullptr, FALSE)) {
    WaitForSingleObject(timer.get(), INFINITE);
  } else {
    SwitchToThread();
  }
}

}  // namespace qj
