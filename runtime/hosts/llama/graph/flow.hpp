// The nodes that a graph computes, and who uses their results.
#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "abi/host.hpp"

namespace quantjit::llama {

struct Node {
  Tensor* tensor;
  std::string_view op;
  bool is_ours = false;
  int piece = 0;  // neighbours that go to the library as one graph, or to ggml

  std::vector<int> users;  // the later nodes that read or write its result
  bool escapes = true;     // someone outside this graph may read that
};

class Flow {
 public:
  Flow(const Host& host, const NodeList& graph);

  // The node that made the tensor, or what it views; -1 if none here did.
  int maker_of(const Tensor& tensor) const;
  // The one node that uses a result, if nobody else can see that; otherwise -1.
  int sole_user(int node) const;
  // Whether only its own piece sees it, so that it need not lie where ggml wants it.
  bool is_temporary(const Tensor& tensor) const;
  bool is_changed_in_place(const Tensor& tensor) const {
    return changed_.contains(&tensor.stored());
  }
  // Whether writing one may change the other.
  bool share_bytes(const Tensor& a, const Tensor& b) const;

  const Host& host;
  std::vector<Node> nodes;

 private:
  std::unordered_map<const Tensor*, int> makers_;
  std::unordered_set<const Tensor*> changed_;
};

}  // namespace quantjit::llama
