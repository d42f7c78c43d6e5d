// One of ggml's graphs, cut into pieces of which each goes to the library or stays with ggml.
#pragma once

#include "formats/range.hpp"
#include "graph/builder.hpp"

namespace quantjit::llama {

struct Piece {
  qj::Range nodes;             // of the flow
  std::optional<Graph> graph;  // none for ggml's
  qj_graph_info info{};
};

class Plan {
 public:
  // Throws if memory runs out, or if a node can be computed by nobody.
  Plan(Plugin& plugin, const NodeList& graph, bool only_foreign);

  // As in generation, also by parallel slots or with a draft.
  bool has_few_tokens() const;

  Flow flow;
  std::vector<Piece> pieces;
  std::vector<bool> is_vanished;  // for each node, as in Fusion
  std::uint64_t products = 0;
  std::uint64_t attention_nodes = 0;

 private:
  template <class Starts>
  void cut(const Starts& starts_piece);
  bool build();
  void refuse(int index, const char* cause);

  Plugin& plugin_;
  Constants constants_;
  std::vector<bool> stays_single_;  // the library has refused a fusion at this node
};

// Lets ggml compute a node. Throws if only the plug-in could read its weights.
void leave_to_ggml(const Host& host, const Tensor& op);

}  // namespace quantjit::llama
