#include "speed/attention/workload.hpp"

#include <quantjit/attention.hpp>

#include <algorithm>

#include "io/random_operands.hpp"
#include "io/terminal.hpp"

namespace jitbench {
namespace {

constexpr std::uint64_t kMaskRowMultiple = 64;
constexpr quantjit::Float16 kHidden{0xFC00};
// Quantizing a whole cache would take longer than timing it, so this many rows repeat.
constexpr std::uint64_t kDistinctRows = 1021;

class QuantjitAttention : public Contender {
 public:
  QuantjitAttention(const AttentionWorkload& workload, Context context, Activations mode)
      : workload_(workload),
        context_(std::move(context)),
        mode_(mode),
        caches_(workload.copy_caches()),
        y_(workload.outputs()) {
    method_.copies = workload.copies;
  }
  std::span<const float> output() const override { return y_; }

 private:
  void multiply(std::size_t copy) override { workload_.attend(context_, mode_, caches_, copy, y_); }

  const AttentionWorkload& workload_;
  Context context_;
  Activations mode_;
  HugePages caches_;
  std::vector<float> y_;
};

}  // namespace

AttentionWorkload::AttentionWorkload(Format of, const AttentionShape& shape, std::uint64_t tokens,
                                     std::uint64_t threads)
    : format(std::move(of)),
      shape(shape),
      tokens(tokens),
      threads(threads),
      row_bytes(format.packed_size(Order::row_major, {1, shape.width})),
      q(random_activations(tokens * shape.heads, shape.width)),
      mask(round_up(tokens, kMaskRowMultiple) * shape.positions, kHidden) {
  const AnyWeights distinct =
      AnyWeights::quantize(format, Order::row_major, {kDistinctRows, shape.width},
                           random_activations(kDistinctRows, shape.width));
  const std::uint64_t size =
      (shape.latent_width != 0 ? 1 : 2) * shape.positions * shape.cache_heads * row_bytes;
  while (cache.size() < size)
    cache.insert(cache.end(), distinct.bytes().begin(), distinct.bytes().end());
  cache.resize(size);
  make_readable_by_peers(cache);
  copies = copies_to_outgrow_caches(size);
  for (std::uint64_t token = 0; token < tokens; ++token) {
    std::fill_n(&mask[token * shape.positions], shape.positions - tokens + token + 1,
                quantjit::Float16{});
  }
}

double AttentionWorkload::operations() const {
  const double seen = shape.positions - (tokens - 1) / 2.0;
  return 2 * seen * tokens * shape.heads * (shape.width + shape.value_width());
}

HugePages AttentionWorkload::copy_caches() const {
  HugePages caches = allocate_huge_pages(copies * cache.size());
  for (std::uint64_t copy = 0; copy < copies; ++copy)
    std::ranges::copy(cache, caches.get() + copy * cache.size());
  return caches;
}

void AttentionWorkload::attend(const Context& context, Activations mode, const HugePages& caches,
                               std::size_t copy, std::span<float> y) const {
  const quantjit::Cache keys = {.format = format,
                                .bytes = {caches.get() + copy * cache.size(), cache.size()},
                                .positions = shape.positions,
                                .heads = shape.cache_heads,
                                .width = shape.width,
                                .position_stride = shape.cache_heads * row_bytes,
                                .head_stride = row_bytes};
  quantjit::Cache values = keys;
  values.bytes = keys.bytes.subspan(values_at());
  values.width = shape.value_width();
  quantjit::Attention(q, keys, values, y,
                      {.activations = mode, .tokens = tokens, .heads = shape.heads, .mask = mask})
      .run(context);
}

std::unique_ptr<Contender> quantjit_attention(const AttentionWorkload& workload,
                                              const Context& context, Activations mode) {
  return std::make_unique<QuantjitAttention>(workload, context, mode);
}

}  // namespace jitbench
