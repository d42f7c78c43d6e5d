#include "graph/plan.hpp"

#include "foreign/tensors.hpp"
#include "graph/fusions.hpp"
#include "graph/nodes.hpp"
#include "weights/buffer_type.hpp"

namespace quantjit::llama {
namespace {

// Without flash attention, the heads' scores go through a softmax with a mask.
void advise_flash_attention(Plugin& plugin, const Node& node) {
  if (node.op != "SOFT_MAX" || node.tensor->sources[1] == nullptr || node.tensor->counts[2] == 1 ||
      !plugin.settings.serves_attention)
    return;
  plugin.report.warn(
      "attention is left to ggml, because flash attention is off; pass `-fa on`, or "
      "`flash_attn=True` in llama-cpp-python");
}

// Returns the cause if the library refuses. A lack of memory is no refusal.
template <class Add>
std::optional<std::string> refusal_of(const Add& add) {
  try {
    add();
    return {};
  } catch (const Error& error) {
    if (error.status() == QJ_ERROR_MEMORY) throw std::bad_alloc();
    return error.what();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace

void leave_to_ggml(const Host& host, const Tensor& op) {
  if (foreign_use(host, op) != ForeignUse::none)
    throw std::runtime_error(describe_unreadable(host, op));
  unpack_for(op);
}

Plan::Plan(Plugin& plugin, const NodeList& graph, bool only_foreign)
    : flow(plugin.host, graph), plugin_(plugin), stays_single_(flow.nodes.size()) {
  for (Node& node : flow.nodes) {
    const ForeignUse use = foreign_use(plugin.host, *node.tensor);
    node.is_ours = use != ForeignUse::unreadable && (use != ForeignUse::none || !only_foreign) &&
                   seems_servable(plugin, node);
    // This comes first, since a node that writes to a weight changes how that is served.
    if (!node.is_ours) leave_to_ggml(plugin.host, *node.tensor);
    advise_flash_attention(plugin, node);
  }
  while (!build()) {
  }
  for (const Node& node : flow.nodes) {
    products += node.is_ours && plugin.host.is_product(*node.tensor) ? 1 : 0;
    attention_nodes += node.is_ours && node.tensor->op == plugin.host.flash_attention ? 1 : 0;
  }
}

bool Plan::has_few_tokens() const {
  constexpr std::int64_t kMostTokens = 16;
  return std::ranges::none_of(flow.nodes, [&](const Node& node) {
    return node.tensor->op == flow.host.mul_mat && node.tensor->counts[1] > kMostTokens;
  });
}

template <class Starts>
void Plan::cut(const Starts& starts_piece) {
  pieces.clear();
  for (int index = 0; index < std::ssize(flow.nodes); ++index) {
    Node& node = flow.nodes[index];
    if (index == 0 || node.is_ours != flow.nodes[index - 1].is_ours ||
        (node.is_ours && starts_piece(index)))
      pieces.push_back({{index, index}});
    node.piece = static_cast<int>(pieces.size()) - 1;
    ++pieces.back().nodes.last;
  }
}

void Plan::refuse(int index, const char* cause) {
  Node& node = flow.nodes[index];
  const Tensor& op = *node.tensor;
  if (is_foreign(op.sources[0])) throw std::runtime_error(cause);
  node.is_ours = false;
  if (plugin_.host.is_product(op) || op.op == plugin_.host.flash_attention) {
    plugin_.report.failure("serve a node, so ggml computes it", cause);
  } else {
    plugin_.report.decline(std::string(node.op), cause);
  }
  leave_to_ggml(plugin_.host, op);
}

// Returns false if the library has refused something, which the next try leaves out.
bool Plan::build() {
  const Settings& settings = plugin_.settings;
  cut([&](int /*node*/) { return !settings.fuses; });
  std::vector<Fusion> fusions = find_fusions(flow);
  std::erase_if(fusions, [&](const Fusion& fusion) { return stays_single_[fusion.anchor]; });
  if (settings.checks && settings.fuses) {
    // Errors must not add up, nor a near tie choose another expert.
    const auto is_inside = [&](int node) {
      return std::ranges::any_of(fusions, [&](const Fusion& fusion) {
        return fusion.members.front() < node && node <= fusion.members.back();
      });
    };
    cut([&](int node) {
      const bool borders_sort =
          flow.nodes[node].op == "ARGSORT" || flow.nodes[node - 1].op == "ARGSORT";
      return (is_heavy(flow.nodes[node]) || borders_sort) && !is_inside(node);
    });
  }
  std::vector<const Fusion*> fusion_of(flow.nodes.size());
  is_vanished.assign(flow.nodes.size(), false);
  for (const Fusion& fusion : fusions) {
    if (!fusion.is_safe(flow)) continue;
    for (const int member : fusion.members) fusion_of[member] = &fusion;
    for (const int member : fusion.vanished) is_vanished[member] = true;
  }

  bool is_whole = true;
  constants_.clear();
  for (Piece& piece : pieces) {
    if (!flow.nodes[piece.nodes.first].is_ours) continue;
    Builder builder(plugin_, flow, constants_);
    for (auto index = static_cast<int>(piece.nodes.first); index < piece.nodes.last; ++index) {
      const Fusion* fusion = fusion_of[index];
      if (fusion != nullptr && fusion->anchor != index) continue;
      const auto cause = refusal_of(
          [&] { fusion != nullptr ? fusion->add(builder) : add_node(builder, flow.nodes[index]); });
      if (!cause) continue;
      is_whole = false;
      if (fusion != nullptr) {
        stays_single_[index] = true;
      } else {
        refuse(index, cause->c_str());
      }
    }
    if (!is_whole) continue;
    piece.info = builder.graph.finish();
    piece.graph = builder.graph;
  }
  return is_whole;
}

}  // namespace quantjit::llama
