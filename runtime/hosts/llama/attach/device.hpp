// How the plug-in enters ggml: through slots of the CPU's registry, device and backends. That needs
// no private symbol.
#pragma once

#include "plugin.hpp"

namespace quantjit::llama {

// From then on, ggml offers the plug-in's buffer type first, and new backends give it their graphs.
void join_cpu_device(Plugin& plugin);

// For a graph that reaches ggml_graph_compute in any other way.
int compute_directly(int (*compute)(void* graph, void* plan), void* graph, void* plan);

}  // namespace quantjit::llama
