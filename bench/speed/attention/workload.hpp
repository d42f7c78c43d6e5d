// One layer's attention, laid out as llama.cpp has it, for quantjit and its peers alike.
#pragma once

#include <vector>

#include "speed/timing/contender.hpp"

namespace jitbench {

struct AttentionShape {
  std::uint64_t heads = 32;
  std::uint64_t cache_heads = 8;
  std::uint64_t width = 128;
  std::uint64_t latent_width = 0;  // unless 0, V is that much of each row of K, as in MLA
  std::uint64_t positions = 8192;

  std::uint64_t value_width() const { return latent_width != 0 ? latent_width : width; }
};

struct AttentionWorkload {
  AttentionWorkload(Format of, const AttentionShape& shape, std::uint64_t tokens,
                    std::uint64_t threads);

  std::uint64_t values_at() const { return shape.latent_width != 0 ? 0 : cache.size() / 2; }
  std::uint64_t outputs() const { return tokens * shape.heads * shape.value_width(); }
  // For the positions that each token sees.
  double operations() const;
  HugePages copy_caches() const;
  // By quantjit, over one of those copies.
  void attend(const Context& context, Activations mode, const HugePages& caches, std::size_t copy,
              std::span<float> y) const;

  Format format;
  AttentionShape shape;
  std::uint64_t tokens;
  std::uint64_t threads;
  std::uint64_t row_bytes;
  std::vector<float> q;
  std::vector<std::byte> cache;         // K, and then V
  std::vector<quantjit::Float16> mask;  // causal; some peers want spare rows
  std::uint64_t copies;                 // of the cache, to keep it out of the CPU's
};

std::unique_ptr<Contender> quantjit_attention(const AttentionWorkload& workload,
                                              const Context& context, Activations mode);

}  // namespace jitbench
