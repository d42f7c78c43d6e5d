#pragma once

#include <functional>

#include "runtime/convert/plan.hpp"
#include "runtime/system/thread_pool.hpp"

namespace qj {

using ByteSink = std::function<void(std::span<const std::uint8_t> bytes)>;

// Hands the file of a GGUF plan to `sink` in order. It holds a few pieces for each thread at a
// time.
void write_model(const Plan& plan, ThreadPool& pool, const ByteSink& sink);

}  // namespace qj
