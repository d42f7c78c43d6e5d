#include "runtime/thread_pool.hpp"

#include <pthreadpool.h>
#include <unistd.h>

#include <exception>

#include "runtime/cpu_quota.hpp"
#include "runtime/float_environment.hpp"

namespace qj {

ThreadPool::ThreadPool(std::size_t threads) {
  const std::size_t cpus = threads == 1 ? 1 : usable_cpus();
  threads_ = threads != 0 ? threads : cpus;
  oversubscribed_ = threads_ > cpus;
}

ThreadPool::~ThreadPool() {
  if (owner_ == getpid()) pthreadpool_destroy(pool_);
}

void ThreadPool::run(std::size_t count, const void* task, Call call) {
  if (count <= 1 || threads_ == 1 || busy_.exchange(true, std::memory_order_acquire)) {
    for (std::size_t index = 0; index < count; ++index) call(task, index);
    return;
  }
  // A fork copies no threads, so the parent's pool can be neither used nor destroyed.
  if (const pid_t process = getpid(); owner_ != process) {
    pool_ = pthreadpool_create(threads_);
    owner_ = process;
  }
  struct Shared {
    const void* task;
    Call call;
    std::atomic<bool> failed;
    std::exception_ptr failure;
  } shared = {task, call, false, nullptr};
  const auto work = [](void* context, std::size_t index) {
    Shared& shared = *static_cast<Shared*>(context);
    try {
      const FloatEnvironment environment;
      shared.call(shared.task, index);
    } catch (...) {
      if (!shared.failed.exchange(true)) shared.failure = std::current_exception();
    }
  };
  // Spinning workers would take the CPUs from those that have work.
  pthreadpool_parallelize_1d(pool_, work, &shared, count,
                             oversubscribed_ ? PTHREADPOOL_FLAG_YIELD_WORKERS : 0);
  busy_.store(false, std::memory_order_release);
  if (shared.failure) std::rethrow_exception(shared.failure);
}

}  // namespace qj
