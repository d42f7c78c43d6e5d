#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>

#include "runtime/system/spin_policy.hpp"

struct pthreadpool;

namespace qj {

// Its threads start on first use, and again in a forked child.
class ThreadPool {
 public:
  // 0 means as many as there are usable CPUs.
  explicit ThreadPool(std::size_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  std::size_t threads() const { return threads_; }

  // Runs task(i) for every i below `count`; threads that finish early take over from slow ones. If
  // another caller has the pool, this one works alone instead of waiting.
  template <class Task>
  void run(std::size_t count, const Task& task) {
    run(count, &task, [](const void* t, std::size_t i) { (*static_cast<const Task*>(t))(i); });
  }

 private:
  using Call = void (*)(const void* task, std::size_t index);
  void run(std::size_t count, const void* task, Call call);

  std::size_t threads_;
  SpinPolicy spin_;
  std::atomic<bool> busy_ = false;
  pthreadpool* pool_ = nullptr;
  pid_t owner_ = 0;
};

}  // namespace qj
