#include "runtime/system/thread_pool.hpp"

#include <fmt/format.h>

#include <memory>
#include <system_error>

#include "runtime/system/crew.hpp"
#include "runtime/system/process.hpp"

namespace qj {

ThreadPool::ThreadPool(std::size_t threads, std::vector<CpuList> nodes)
    : threads_(threads), nodes_(std::move(nodes)) {}

ThreadPool::ThreadPool(std::size_t threads, bool follows_nodes) : ThreadPool(threads, {CpuList()}) {
  if (threads == 1) return;
  const CpuList cpus = usable_cpus();
  nodes_ = follows_nodes ? cpus_by_node(cpus) : std::vector<CpuList>{cpus};
  if (threads != 0) return;
  const int allowed = std::max(1, static_cast<int>(cpus.size()));
  const int online = count_online_cpus();
  threads_ = cpus_within_quotas(allowed, "/");
  if (threads_ < allowed) {
    threads_reason_ =
        fmt::format("the container's quota allows {} of {} CPUs", this->threads(), allowed);
  } else if (allowed < online) {
    threads_reason_ = fmt::format(
        "the thread that made the context may use {} of {} CPUs; for more, make it before pinning "
        "that thread",
        allowed, online);
  } else {
    threads_reason_ = "one for each CPU";
  }
}

ThreadPool::~ThreadPool() {
  if (owner_ == process_id() && !other_threads_are_gone()) delete crew_;
}

void ThreadPool::run(std::size_t count, const void* task, Crew::Call call) {
  if (run_team_ != nullptr && count > 1 && threads_ > 1)
    return run_on_team(run_team_, threads_, count, task, call);
  if (count <= 1 || threads_ == 1 || busy_.exchange(true, std::memory_order_acquire)) {
    for (std::size_t index = 0; index < count; ++index) call(task, index);
    return;
  }
  const auto release = [](std::atomic<bool>* busy) {
    busy->store(false, std::memory_order_release);
  };
  const std::unique_ptr<std::atomic<bool>, decltype(release)> turn(&busy_);
  if (const long process = process_id(); owner_ != process) {
    crew_ = start_crew();
    owner_ = process;
    if (was_refused_ && on_refusal) on_refusal(threads_);
  }
  crew_->run(count, task, call);
}

// Halving leaves room for the work, where it was memory that the threads lacked.
Crew* ThreadPool::start_crew() {
  for (;; threads_ = threads_ / 2) {
    try {
      return new Crew(threads_, nodes_);
    } catch (const std::system_error&) {
      was_refused_ = true;
    }
  }
}

const char* ThreadPool::threads_reason() const {
  return was_refused_ ? "the system refused more" : threads_reason_.c_str();
}

}  // namespace qj
