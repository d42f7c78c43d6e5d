// The caller and its helpers, each with a *seat*. Seats are ordered by NUMA node, the caller's is
// the first, and each owns an equal run of the tasks. So a task of the same number runs on the same
// node every time, where the memory that it touched first lies.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <algorithm>
#include "runtime/system/cpus.hpp"
#include "runtime/system/host_team.hpp"

namespace qj {

class Crew;

// Its threads start on first use, and again in a forked child. They run on the CPUs that were
// usable when the pool was made, whoever starts them.
class ThreadPool {
 public:
  // 0 means as many as there are usable CPUs.
  explicit ThreadPool(std::size_t threads, bool follows_nodes = true);
  ThreadPool(std::size_t threads, std::vector<CpuList> nodes);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  std::function<void(std::size_t threads_left)> on_refusal;

  // Unless it is null, a host's threads do the work, and none is started.
  void borrow(RunTeam run_team) { run_team_ = std::move(run_team); }

  // It falls if the system refuses to start them.
  std::size_t threads() const { return threads_.load(std::memory_order_relaxed); }
  const char* threads_reason() const;
  // Of those that have a seat.
  std::size_t nodes() const { return std::min(nodes_.size(), threads()); }
  const CpuList& callers_node() const { return nodes_.front(); }

  // Runs task(i) for every i below `count`. Threads that finish early take over
  // from slow ones of their node. If another caller has the pool, this one works alone instead of
  // waiting.
  template <class Task>
  void run(std::size_t count, const Task& task) {
    run(count, &task, [](const void* t, std::size_t i) { (*static_cast<const Task*>(t))(i); });
  }

 private:
  void run(std::size_t count, const void* task, void (*call)(const void* task, std::size_t index));
  Crew* start_crew();

  std::atomic<std::size_t> threads_;
  std::atomic<bool> was_refused_ = false;
  std::string threads_reason_ = "as asked";
  std::vector<CpuList> nodes_;
  RunTeam run_team_ = nullptr;
  std::atomic<bool> busy_ = false;
  Crew* crew_ = nullptr;  // a forked child can neither use nor destroy its parent's
  long owner_ = 0;
};

}  // namespace qj
