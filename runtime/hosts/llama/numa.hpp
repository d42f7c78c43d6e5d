// Follows llama.cpp's --numa: weights are first touched on the nodes whose threads will read them.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "attach/entry.h"
#include "runtime/system/cpus.hpp"

namespace quantjit::llama {

// The CPUs of each node that gets a part of every matrix; empty if the system is left to decide.
inline std::vector<qj::CpuList> nodes_for(QuantjitNuma numa,
                                          const std::filesystem::path& root = "/") {
  constexpr int kDistribute = 1;
  constexpr int kIsolate = 2;
  if (numa.strategy != kDistribute && numa.strategy != kIsolate) return {};
  // ggml ignores the process's own mask here.
  qj::CpuList all(qj::kMostCpus);
  std::iota(all.begin(), all.end(), 0);
  std::vector<qj::CpuList> nodes = qj::cpus_by_node(all, root);
  if (nodes.size() == 1) return {};
  if (numa.strategy == kIsolate)
    std::erase_if(nodes, [&](auto& cpus) { return !std::ranges::binary_search(cpus, numa.cpu); });
  return nodes;
}

// ggml deals its threads to the nodes in turn, and the library's shares run node by node.
constexpr int share_of_thread(int thread, int threads, int nodes) {
  const int node = thread % nodes;
  return node * (threads / nodes) + std::min(node, threads % nodes) + thread / nodes;
}

}  // namespace quantjit::llama
