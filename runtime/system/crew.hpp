// The running threads of a ThreadPool.
//
// A run ends when its tasks have, and never waits for a thread to look in. So a helper that sleeps,
// or whose CPU is taken, costs no more than its absence.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "formats/range.hpp"
#include "runtime/system/cpus.hpp"

namespace qj {

// The node of each seat. Nodes get seats in proportion to their CPUs.
std::vector<std::size_t> nodes_of_seats(std::size_t seats, const std::vector<CpuList>& nodes);

class Crew {
 public:
  using Call = void (*)(const void* task, std::size_t index);

  // Throws std::system_error if the system refuses a thread.
  Crew(std::size_t seats, const std::vector<CpuList>& nodes);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() { dismiss(); }

  // From one thread at a time, with fewer than 2^20 tasks.
  void run(std::size_t count, const void* task, Call call);

 private:
  // CPUs fetch cache lines in pairs.
  static constexpr std::size_t kApart = 128;

  // A *ticket* is the number of a run, above a count of tasks.
  struct alignas(kApart) Seat {
    std::atomic<std::uint64_t> taken = 0;  // a ticket; that of an earlier run means none
    Range node;                            // the seats that share it
  };

  void help(std::size_t seat);
  std::uint64_t await_run_after(std::uint64_t run);
  void work(std::size_t seat, std::int64_t most_seats, std::uint64_t run);
  void drain(std::size_t seat, std::uint64_t run);
  void publish(std::uint64_t run);
  void dismiss();

  std::vector<Seat> seats_;
  std::vector<std::thread> helpers_;

  alignas(kApart) std::atomic<std::uint64_t> run_ = 0;  // a ticket
  const void* task_ = nullptr;
  Call call_ = nullptr;

  alignas(kApart) std::atomic<std::size_t> unfinished_ = 0;

  alignas(kApart) std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable published_;
  std::exception_ptr failure_;
};

}  // namespace qj
