#include "runtime/system/thread_pool.hpp"

#include <pthreadpool.h>
#include <unistd.h>

#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "formats/error.hpp"
#include "runtime/system/cpu_quota.hpp"
#include "runtime/system/float_environment.hpp"
#include "runtime/system/happens_before.hpp"

namespace qj {

namespace {

using Clock = SpinPolicy::Clock;

// pthreadpool would wait for ever on a thread that the system refuses, so they are tried first.
pthreadpool* start_threads(std::size_t threads) {
  std::mutex gate;
  std::vector<std::jthread> trial;
  try {
    const std::scoped_lock closed(gate);
    while (trial.size() + 1 < threads)
      trial.emplace_back([&] { const std::scoped_lock pass(gate); });
  } catch (const std::system_error& error) {
    fail(Fault::memory, "cannot start {} threads: {}; give the context fewer", threads,
         error.what());
  }
  trial.clear();
  pthreadpool* pool = pthreadpool_create(threads);
  if (pool == nullptr) throw std::bad_alloc();
  return pool;
}

}  // namespace

ThreadPool::ThreadPool(std::size_t threads) {
  const std::size_t cpus = threads == 1 ? 1 : usable_cpus();
  threads_ = threads != 0 ? threads : cpus;
  if (threads_ > cpus) spin_.never_spin();
}

ThreadPool::~ThreadPool() {
  if (owner_ == getpid()) pthreadpool_destroy(pool_);
}

void ThreadPool::run(std::size_t count, const void* task, Call call) {
  if (count <= 1 || threads_ == 1 || busy_.exchange(true, std::memory_order_acquire)) {
    for (std::size_t index = 0; index < count; ++index) call(task, index);
    return;
  }
  const auto release = [](std::atomic<bool>* busy) {
    busy->store(false, std::memory_order_release);
  };
  const std::unique_ptr<std::atomic<bool>, decltype(release)> turn(&busy_);
  // A fork copies no threads, so the parent's pool can be neither used nor destroyed.
  if (const pid_t process = getpid(); owner_ != process) {
    pool_ = start_threads(threads_);
    owner_ = process;
  }
  struct Shared {
    const void* task;
    Call call;
    std::atomic<bool> failed;
    std::exception_ptr failure;
    std::atomic<Clock::time_point> last_end;
  } shared = {task, call};
  const auto work = [](void* context, std::size_t index) {
    Shared& shared = *static_cast<Shared*>(context);
    happens_after(&shared);
    try {
      const FloatEnvironment environment;
      shared.call(shared.task, index);
    } catch (...) {
      if (!shared.failed.exchange(true)) shared.failure = std::current_exception();
    }
    shared.last_end.store(Clock::now(), std::memory_order_relaxed);
    happens_before(&shared.last_end);
  };
  happens_before(&shared);
  pthreadpool_parallelize_1d(pool_, work, &shared, count,
                             spin_.spins(Clock::now()) ? 0 : PTHREADPOOL_FLAG_YIELD_WORKERS);
  happens_after(&shared.last_end);
  spin_.observe(shared.last_end, Clock::now());
  if (shared.failure) std::rethrow_exception(shared.failure);
}

}  // namespace qj
