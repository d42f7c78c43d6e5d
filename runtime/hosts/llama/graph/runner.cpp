#include "graph/runner.hpp"

#include <cstring>
#include <unordered_set>

#include "graph/check.hpp"
#include "runtime/system/buffer.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {
namespace {

// Beside a GPU, each layer's experts are a graph of their own.
constexpr std::size_t kMostPlans = 512;

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.type == b.type && a.buffer == b.buffer && a.counts == b.counts && a.steps == b.steps &&
         a.op == b.op && a.parameters == b.parameters && a.flags == b.flags &&
         a.sources == b.sources && a.viewed == b.viewed && a.data == b.data && a.extra == b.extra;
}

}  // namespace

Runner::Snapshot::Snapshot(const NodeList& graph, const Flow& flow, std::uint64_t changes)
    : weight_changes_(changes), nodes_(graph.all().begin(), graph.all().end()) {
  std::unordered_set<const Tensor*> seen(2 * nodes_.size());
  const auto note = [&](const Tensor* tensor) {
    if (tensor != nullptr && seen.insert(tensor).second) tensors_.emplace_back(tensor, *tensor);
  };
  for (const Tensor* node : nodes_) {
    note(node);
    std::ranges::for_each(node->sources, note);
    note(node->viewed);
    const int maker = flow.maker_of(*node);
    if (maker >= 0 && !flow.nodes[maker].escapes) uses_.emplace_back(node, graph.uses_of(node));
  }
}

bool Runner::Snapshot::matches(const NodeList& graph) const {
  return weight_changes_ == weight_changes && std::ranges::equal(nodes_, graph.all()) &&
         std::ranges::all_of(
             tensors_, [](const auto& entry) { return are_equal(*entry.first, entry.second); }) &&
         std::ranges::all_of(
             uses_, [&](const auto& entry) { return graph.uses_of(entry.first) == entry.second; });
}

void Runner::prepare(const NodeList& graph, bool only_foreign) {
  // A host builds its next graph where the last one lay, so that plan will not be needed again.
  const auto found = std::ranges::find(known_, graph.nodes[0], &Known::first);
  if (found != known_.end() && found->only_foreign == only_foreign &&
      found->snapshot.matches(graph)) {
    known_.splice(known_.begin(), known_, found);
  } else {
    if (found != known_.end()) known_.erase(found);
    if (known_.size() == kMostPlans) known_.pop_back();
    known_.emplace_front(plugin_, graph, only_foreign, weight_changes.load());
  }
  for (const Piece& piece : known_.front().plan.pieces) {
    if (piece.info.workspace_size <= workspace_size_) continue;
    workspace_size_ = 0;
    workspace_.reset();
    workspace_ = qj::allocate_buffer(piece.info.workspace_size);
    workspace_size_ = piece.info.workspace_size;
  }
}

int Runner::leave_all_to_ggml(const NodeList& graph, const Shadow::Compute& compute) {
  const bool is_possible = plugin_.attempt("unpack a tensor, so the graph fails", [&] {
    for (const Tensor* node : graph.all()) {
      if (plugin_.host.computes(*node)) leave_to_ggml(plugin_.host, *node);
    }
  });
  plugin_.report.count_graph(0, 0);
  return is_possible ? compute(graph.all()) : kFailure;
}

int Runner::run(const NodeList& graph, bool wants_reference, const Compute& compute) noexcept {
  // The rest of ggml's struct is zeros, which mean a graph without an identity.
  struct {
    NodeList list;
    std::array<void*, 8> rest;
  } part = {graph, {}};
  const Shadow::Compute compute_nodes = [&part, &compute](std::span<Tensor*> nodes) {
    part.list.nodes = nodes.data();
    part.list.node_count = static_cast<int>(nodes.size());
    return compute(&part);
  };
  if (graph.node_count == 0) return compute_nodes({});
  plugin_.attempt("sum up a load", [&] { plugin_.loads.note_graph(); });
  if (is_generating_)
    plugin_.attempt("copy weights, so they stay in place",
                    [&] { plugin_.late_copies.make_some(); });

  const bool must_serve =
      plugin_.settings.is_required || std::ranges::any_of(graph.all(), [](const Tensor* node) {
        return is_foreign(node->sources[0]) || is_foreign(node->sources[1]);
      });
  if (!plugin_.attempt(
          must_serve ? "compute a node, so the graph fails" : "serve a graph, so ggml computes it",
          [&] { prepare(graph, wants_reference); }))
    return must_serve ? kFailure : leave_all_to_ggml(graph, compute_nodes);

  Known& known = known_.front();
  const std::span workspace(reinterpret_cast<std::byte*>(workspace_.get()), workspace_size_);
  int status = kFailure;
  plugin_.attempt("confirm a result, so the graph fails", [&] {
    status = plugin_.settings.checks
                 ? run_and_check(plugin_, known.plan, known.shadow, workspace, compute_nodes)
                 : known.shadow.run({0, std::ssize(known.plan.pieces)}, workspace, compute_nodes);
  });
  plugin_.report.count_graph(known.plan.products, known.plan.attention_nodes);
  is_generating_ = known.plan.products != 0 && ++graphs_ > 1 && known.generates;
  if (status == kFailure) known_.pop_front();
  return status;
}

}  // namespace quantjit::llama
