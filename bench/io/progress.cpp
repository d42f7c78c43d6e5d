#include "io/progress.hpp"

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "io/terminal.hpp"
#include "runtime/system/signals.hpp"

namespace jitbench {

Progress::Progress(std::string activity, std::uint64_t steps)
    : activity_(std::move(activity)), steps_(steps) {
  // A handler on the new thread would remove a temporary file while the command goes on with it.
  const qj::Guard held = qj::hold_signals();
  try {
    reporter_ = std::jthread([this](const std::stop_token& stop) { report_until(stop); });
  } catch (const std::system_error&) {
    note("the system refused a thread, so no progress is shown");
  }
}

void Progress::report_until(const std::stop_token& stop) const {
  constexpr std::chrono::seconds kInterval(3);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  for (auto elapsed = kInterval;; elapsed += kInterval) {
    if (alarm.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) return;
    const std::string state =
        steps_ > 1 ? fmt::format("{} of {} done", done_.load(), steps_) : "still running";
    note(fmt::format("{}: {} after {} s", activity_, state, elapsed.count()));
  }
}

}  // namespace jitbench
