// Tasks on the threads of a host's pool.
#pragma once

#include <cstddef>
#include <functional>

namespace qj {

// As in qj_context_options.
using RunTeam = std::function<void(void (*task)(void* data), void* data, unsigned threads)>;

// Runs call(task, i) for every i below `count`, and rethrows a failure.
void run_on_team(const RunTeam& run_team, std::size_t threads, std::size_t count, const void* task,
                 void (*call)(const void* task, std::size_t index));

}  // namespace qj
