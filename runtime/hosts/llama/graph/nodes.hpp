// Which of ggml's nodes the library computes, and as which steps.
#pragma once

#include "graph/builder.hpp"

namespace quantjit::llama {

// By a quick look. Adding it may still throw.
bool seems_servable(Plugin& plugin, const Node& node);
void add_node(Builder& builder, const Node& node);
// Whether it is worth serving alone.
bool is_heavy(const Node& node);

// Of an ARGSORT's places in a row, those that anyone reads.
std::int64_t used_places(const Flow& flow, const Node& node);

void add_rope(Builder& builder, const Tensor& op);
void add_attention(Builder& builder, const Tensor& op);

}  // namespace quantjit::llama
