#include "runtime/system/host_team.hpp"

#include <atomic>
#include <exception>

#include "formats/error.hpp"
#include "runtime/system/float_environment.hpp"

namespace qj {

void run_on_team(const RunTeam& run_team, std::size_t threads, std::size_t count, const void* task,
                 void (*call)(const void* task, std::size_t index)) {
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;
  auto work = [&]() noexcept {
    try {
      const FloatEnvironment environment;
      for (std::size_t index = next++; index < count; index = next++) call(task, index);
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  };
  // OpenMP ends its spare threads when a team is smaller than the last, so each has the same size.
  run_team([](void* data) { (*static_cast<decltype(work)*>(data))(); }, &work, threads);
  if (failure) std::rethrow_exception(failure);
  if (next < count) fail(Fault::argument, "`run_team` returned before it had run its task");
}

}  // namespace qj
