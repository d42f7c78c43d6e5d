// The nodes that ggml runs in a plan's place: its own, and a custom one for each stage of the
// library's. So ggml's threads do the work, and its barrier parts the stages.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>

#include "graph/plan.hpp"

namespace quantjit::llama {

class Shadow {
 public:
  // Runs some nodes, and returns ggml's status.
  using Compute = std::function<int(std::span<Tensor*> nodes)>;

  Shadow(Plugin& plugin, const Plan& plan);
  Shadow(const Shadow&) = delete;
  Shadow& operator=(const Shadow&) = delete;

  // Of these pieces. After a failure it must not run again.
  int run(qj::Range pieces, std::span<std::byte> workspace, const Compute& compute);

 private:
  using Clock = std::chrono::steady_clock;

  struct Stage {
    Tensor node;
    Shadow* shadow;
    std::size_t place;
    const Graph* graph;  // null if it only starts the clock for the next node
    std::uint64_t index;
    std::string_view name;
    Clock::time_point start;
  };

  void add(const Graph* graph, std::uint64_t index, std::string_view name);
  static void run_stage(Tensor* node, int ith, int nth, void* unused);
  void report_times(Clock::time_point end);

  Plugin& plugin_;
  std::deque<Stage> stages_;
  std::vector<Tensor*> nodes_;
  std::vector<std::size_t> piece_starts_;
  std::span<std::byte> workspace_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace quantjit::llama
