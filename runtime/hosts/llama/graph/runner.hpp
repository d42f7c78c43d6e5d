// Computes the graphs of one backend. It plans each once, and keeps the plan while the graph stays
// the same.
#pragma once

#include <list>

#include "graph/shadow.hpp"

namespace quantjit::llama {

class Runner {
 public:
  // ggml's own way to compute a graph.
  using Compute = std::function<int(void* graph)>;

  explicit Runner(Plugin& plugin) : plugin_(plugin) {}

  // Returns ggml's status.
  int run(const NodeList& graph, bool wants_reference, const Compute& compute) noexcept;

 private:
  // All that a plan depends on.
  class Snapshot {
   public:
    Snapshot(const NodeList& graph, const Flow& flow, std::uint64_t changes);
    bool matches(const NodeList& graph) const;

   private:
    std::uint64_t weight_changes_;
    std::vector<Tensor*> nodes_;
    std::vector<std::pair<const Tensor*, Tensor>> tensors_;  // each source after a node that has it
    std::vector<std::pair<const Tensor*, int>> uses_;        // of what nobody else was to see
  };

  struct Known {
    // `changes` is read before planning, during which another thread may change a weight.
    Known(Plugin& plugin, const NodeList& graph, bool only_foreign, std::uint64_t changes)
        : plan(plugin, graph, only_foreign),
          shadow(plugin, plan),
          snapshot(graph, plan.flow, changes),
          first(graph.nodes[0]),
          only_foreign(only_foreign) {}

    Plan plan;
    Shadow shadow;
    Snapshot snapshot;
    const Tensor* first;
    bool only_foreign;
    bool generates = plan.has_few_tokens();
  };

  // Puts its plan first among those known, and makes room for it to run.
  void prepare(const NodeList& graph, bool only_foreign);
  int leave_all_to_ggml(const NodeList& graph, const Shadow::Compute& compute);

  Plugin& plugin_;
  std::list<Known> known_;  // the latest first
  std::shared_ptr<std::uint8_t> workspace_;
  std::uint64_t workspace_size_ = 0;
  std::uint64_t graphs_ = 0;
  bool is_generating_ = false;  // the last graph had few tokens, and was no warm-up
};

}  // namespace quantjit::llama
