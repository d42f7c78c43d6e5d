#pragma once

#include <filesystem>
#include <memory>

namespace qj {

// Undoes something when it goes.
using Guard = std::shared_ptr<const void>;

// Meanwhile the calling thread gets no signals, but for its own faults and a profiler's ticks. Nor
// do the threads that it starts, ever.
[[nodiscard]] Guard hold_signals();

// Meanwhile a signal that ends the process first removes `file`, of which there may be only one.
// This installs handlers, so it is for programs, and not for the library.
[[nodiscard]] Guard remove_on_signal(const std::filesystem::path& file);

}  // namespace qj
