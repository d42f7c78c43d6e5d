#include "graph/shadow.hpp"

#include <ranges>

namespace quantjit::llama {

Shadow::Shadow(Plugin& plugin, const Plan& plan) : plugin_(plugin) {
  for (const Piece& piece : plan.pieces) {
    piece_starts_.push_back(nodes_.size());
    for (std::uint64_t stage = 0; stage < piece.info.stages; ++stage)
      add(&*piece.graph, stage, piece.graph->stage_name(stage));
    for (std::int64_t index = piece.nodes.first; !piece.graph && index < piece.nodes.last;
         ++index) {
      const Node& node = plan.flow.nodes[index];
      if (plugin.settings.is_verbose) add(nullptr, 0, node.op);
      nodes_.push_back(node.tensor);
    }
  }
  piece_starts_.push_back(nodes_.size());
}

void Shadow::add(const Graph* graph, std::uint64_t index, std::string_view name) {
  static const Tensor custom = plugin_.host.custom_node(run_stage);
  Stage& stage = stages_.emplace_back(Stage{custom, this, nodes_.size(), graph, index, name});
  stage.node.extra = &stage;
  nodes_.push_back(&stage.node);
}

void Shadow::run_stage(Tensor* node, int ith, int nth, void* /*unused*/) {
  Stage& stage = *static_cast<Stage*>(node->extra);
  Shadow& shadow = *stage.shadow;
  Plugin& plugin = shadow.plugin_;
  if (ith == 0 && plugin.settings.is_verbose) stage.start = Clock::now();
  if (stage.graph == nullptr) return;
  const int nodes = static_cast<int>(plugin.nodes.size());
  const int share = nodes > 1 ? share_of_thread(ith, nth, nodes) : ith;
  if (qj_graph_compute(stage.graph->handle(), shadow.workspace_.data(), shadow.workspace_.size(),
                       stage.index, share, nth) == QJ_OK ||
      shadow.has_failed_.exchange(true))
    return;
  plugin.report.failure("compute a node, so the graph fails", qj_last_error());
  // The other threads look at the next node only after the barrier. What it would write from
  // missing results could stay in the cache.
  static Tensor idle = {.counts = {1, 1, 1, 1}};
  std::fill(shadow.nodes_.begin() + static_cast<std::ptrdiff_t>(stage.place) + 1,
            shadow.nodes_.end(), &idle);
}

int Shadow::run(qj::Range pieces, std::span<std::byte> workspace, const Compute& compute) {
  workspace_ = workspace;
  const std::size_t first = piece_starts_[pieces.first];
  const int status = compute(std::span(nodes_).subspan(first, piece_starts_[pieces.last] - first));
  if (plugin_.settings.is_verbose)
    plugin_.attempt("note the time", [&] { report_times(Clock::now()); });
  return has_failed_ ? kFailure : status;
}

void Shadow::report_times(Clock::time_point end) {
  for (Stage& stage : std::views::reverse(stages_)) {
    if (stage.start == Clock::time_point()) continue;
    plugin_.report.add_time(stage.name, stage.graph != nullptr,
                            std::chrono::duration<double>(end - stage.start).count());
    end = std::exchange(stage.start, {});
  }
}

}  // namespace quantjit::llama
