#include "runtime/system/crew.hpp"

#include <immintrin.h>

#include <chrono>
#include <utility>

#include <algorithm>
#include "runtime/system/float_environment.hpp"
#include "runtime/system/signals.hpp"

namespace qj {
namespace {

constexpr std::uint64_t kOneRun = 1 << 20;
constexpr std::uint64_t kDismissal = UINT64_MAX;
// If each helper looked at all seats, a run would cost the square of their number.
constexpr std::int64_t kWatchedSeats = 8;

constexpr int kSpins = 1000;
constexpr std::chrono::milliseconds kPatience{2};
constexpr std::chrono::microseconds kNap{100};

// Spins, and then offers the CPU to other work, until `done` or until patience runs out.
template <class Done>
bool wait_awake(Done done) {
  for (int spin = 0; spin < kSpins; ++spin) {
    if (done()) return true;
    _mm_pause();
  }
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace

std::vector<std::size_t> nodes_of_seats(std::size_t seats, const std::vector<CpuList>& nodes) {
  std::vector<std::size_t> by_cpu;
  for (std::size_t node = 0; node < nodes.size(); ++node)
    by_cpu.insert(by_cpu.end(), std::max<std::size_t>(nodes[node].size(), 1), node);
  std::vector<std::size_t> by_seat(seats);
  for (std::size_t seat = 0; seat < seats; ++seat)
    by_seat[seat] = by_cpu[seat * by_cpu.size() / seats];
  return by_seat;
}

Crew::Crew(std::size_t seats, const std::vector<CpuList>& nodes) : seats_(seats) {
  const std::vector<std::size_t> node_of = nodes_of_seats(seats, nodes);
  for (std::size_t seat = 0; seat < seats; ++seat) {
    const auto [first, last] = std::ranges::equal_range(node_of, node_of[seat]);
    seats_[seat].node = {first - node_of.begin(), last - node_of.begin()};
  }
  try {
    const Guard held = hold_signals();
    for (std::size_t seat = 1; seat < seats; ++seat) {
      confine(helpers_.emplace_back(&Crew::help, this, seat), nodes[node_of[seat]]);
    }
  } catch (...) {
    dismiss();
    throw;
  }
}

void Crew::dismiss() {
  publish(kDismissal);
  for (std::thread& helper : helpers_) helper.join();
}

void Crew::publish(std::uint64_t run) {
  run_ = run;
  if (sleepers_ == 0) return;
  { const std::scoped_lock asleep(mutex_); }
  published_.notify_all();
}

void Crew::run(std::size_t count, const void* task, Call call) {
  task_ = task;
  call_ = call;
  unfinished_.store(count, std::memory_order_relaxed);
  const std::uint64_t run = (run_.load(std::memory_order_relaxed) / kOneRun + 1) * kOneRun + count;
  publish(run);
  work(0, std::ssize(seats_), run);
  const auto finished = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
  if (!wait_awake(finished)) {
    while (!finished()) nap(kNap);
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Crew::help(std::size_t seat) {
  const FloatEnvironment environment;
  for (std::uint64_t run = 0; (run = await_run_after(run)) != kDismissal;)
    work(seat, kWatchedSeats, run);
}

std::uint64_t Crew::await_run_after(std::uint64_t run) {
  const auto is_published = [&] { return run_ != run; };
  if (!wait_awake(is_published)) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    published_.wait(lock, is_published);
    --sleepers_;
  }
  return run_;
}

// Its own tasks, and then those that its neighbours have not begun.
void Crew::work(std::size_t seat, std::int64_t most_seats, std::uint64_t run) {
  const Range node = seats_[seat].node;
  for (std::int64_t step = 0; step < std::min(most_seats, node.size()); ++step) {
    if (step != 0 && unfinished_.load(std::memory_order_relaxed) == 0) return;
    drain(node.first + (seat - node.first + step) % node.size(), run);
  }
}

// A late thread finds every ticket used up or newer, so it never touches a task that has gone.
void Crew::drain(std::size_t seat, std::uint64_t run) {
  const std::uint64_t count = run % kOneRun;
  const Range tasks = Share{seat, seats_.size()}.of(static_cast<std::int64_t>(count));
  const std::uint64_t none_taken = run - count;
  std::atomic<std::uint64_t>& ticket = seats_[seat].taken;
  std::size_t finished = 0;
  for (std::uint64_t seen = ticket.load(std::memory_order_relaxed);;) {
    const std::uint64_t taken = std::max(seen, none_taken) - none_taken;
    if (taken >= tasks.size()) break;
    if (!ticket.compare_exchange_weak(seen, none_taken + taken + 1, std::memory_order_relaxed))
      continue;
    try {
      call_(task_, tasks.first + taken);
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
    ++finished;
    seen = ticket.load(std::memory_order_relaxed);
  }
  if (finished != 0) unfinished_.fetch_sub(finished, std::memory_order_release);
}

}  // namespace qj
