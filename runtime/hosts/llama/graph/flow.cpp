#include "graph/flow.hpp"

namespace quantjit::llama {

Flow::Flow(const Host& host, const NodeList& graph) : host(host) {
  std::unordered_map<const Tensor*, int> uses(2 * graph.node_count);
  for (Tensor* tensor : graph.all()) {
    for (const Tensor* source : tensor->sources) {
      if (source != nullptr) ++uses[source];
    }
    if (!host.computes(*tensor)) continue;
    const int index = static_cast<int>(nodes.size());
    const auto note_use = [&](const Tensor* used) {
      const int maker = used != nullptr ? maker_of(*used) : -1;
      if (maker >= 0 && (nodes[maker].users.empty() || nodes[maker].users.back() != index))
        nodes[maker].users.push_back(index);
    };
    std::ranges::for_each(tensor->sources, note_use);
    note_use(tensor);
    nodes.push_back({tensor, host.op_name(*tensor)});
    if (tensor->viewed != nullptr) {
      changed_.insert(tensor->viewed);
      continue;
    }
    makers_[tensor] = index;
    // Only ggml's allocator of graphs tells that a result is not kept.
    nodes.back().escapes = tensor->buffer == nullptr || !host.holds_results(tensor->buffer);
  }

  const auto let_escape = [&](const Tensor* tensor) {
    if (const int maker = tensor != nullptr ? maker_of(*tensor) : -1; maker >= 0)
      nodes[maker].escapes = true;
  };
  for (const Tensor* tensor : graph.all()) {
    const int own_uses = uses[tensor];
    const int uses_by_itself = tensor->sources[1] == tensor ? 1 : 0;  // as a cast does
    const bool is_result = own_uses == uses_by_itself && tensor->size() != 0;
    if (is_result || (tensor->flags & kOutputFlag) != 0 || graph.uses_of(tensor) != own_uses)
      let_escape(tensor);
  }
  // An evaluation callback ends a graph at the node that it wants, and may read its sources too.
  if (graph.node_count != 0) std::ranges::for_each(graph.all().back()->sources, let_escape);
}

int Flow::maker_of(const Tensor& tensor) const {
  const auto found = makers_.find(&tensor.stored());
  return found != makers_.end() ? found->second : -1;
}

int Flow::sole_user(int node) const {
  return !nodes[node].escapes && nodes[node].users.size() == 1 ? nodes[node].users[0] : -1;
}

bool Flow::is_temporary(const Tensor& tensor) const {
  const int maker = maker_of(tensor);
  if (maker < 0) return false;
  const Node& node = nodes[maker];
  return node.is_ours && !node.escapes &&
         (node.users.empty() || nodes[node.users.back()].piece == node.piece);
}

bool Flow::share_bytes(const Tensor& a, const Tensor& b) const {
  return a.data < b.data + host.bytes_of(b) && b.data < a.data + host.bytes_of(a) &&
         (&a.stored() == &b.stored() || (!is_temporary(a) && !is_temporary(b)));
}

}  // namespace quantjit::llama
