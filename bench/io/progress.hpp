#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <thread>

namespace jitbench {

// Reports on stderr every few seconds while it lives, so short work prints nothing. It has its own
// thread because one step, such as a product on the interpreter, can take minutes.
class Progress {
 public:
  explicit Progress(std::string activity, std::uint64_t steps = 1);
  void advance(std::uint64_t steps = 1) { done_ += steps; }

 private:
  void report_until(const std::stop_token& stop) const;

  std::string activity_;
  std::uint64_t steps_;
  std::atomic<std::uint64_t> done_ = 0;
  std::jthread reporter_;
};

}  // namespace jitbench
