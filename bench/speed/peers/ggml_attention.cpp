#include "speed/peers/ggml_attention.hpp"

#include <cmath>
#include <cstring>

namespace jitbench {

GgmlAttention::GgmlAttention(const GgmlLibrary& ggml, const AttentionWorkload& workload) {
  constexpr std::size_t kGraphSize = 16;
  constexpr std::size_t kOverheadBytes = 1 << 14;
  const AttentionShape& shape = workload.shape;
  const std::size_t size =
      4 * workload.q.size() + 2 * workload.mask.size() + kOverheadBytes +
      workload.copies * (workload.cache.size() + 4 * workload.outputs() + kOverheadBytes);
  memory_ = allocate_huge_pages(size);
  context_ =
      own(ggml, ggml.call<void*>("ggml_init", GgmlContextParameters{size, memory_.get(), false}),
          "ggml_free");
  void* context = context_.get();
  const auto tensor = [&](int type, std::int64_t n0, std::int64_t n1, const auto& values) {
    void* made = ggml.call<void*>("ggml_new_tensor_2d", context, type, n0, n1);
    std::memcpy(ggml.call<void*>("ggml_get_data", made), values.data(),
                std::span(values).size_bytes());
    return made;
  };
  // Heads lie side by side, but the operation takes them as its slower axis.
  const auto by_head = [&](void* of, std::int64_t width, std::int64_t rows, std::int64_t heads,
                           std::size_t row_bytes, std::size_t offset) {
    return ggml.call<void*>("ggml_view_3d", context, of, width, rows, heads,
                            static_cast<std::size_t>(heads * row_bytes), row_bytes, offset);
  };
  void* q = by_head(tensor(kGgmlF32, shape.width, workload.tokens * shape.heads, workload.q),
                    shape.width, workload.tokens, shape.heads, 4 * shape.width, 0);
  void* mask =
      tensor(kGgmlF16, shape.positions, workload.mask.size() / shape.positions, workload.mask);

  const std::size_t row_bytes = workload.row_bytes();
  for (method_.copies = 0; method_.copies < workload.copies; ++method_.copies) {
    void* cache = tensor(static_cast<int>(workload.format.info().gguf_type), shape.width,
                         workload.cache.size() / row_bytes, workload.cache);
    void* y = ggml.call<void*>(
        "ggml_flash_attn_ext", context, q,
        by_head(cache, shape.width, shape.positions, shape.cache_heads, row_bytes, 0),
        by_head(cache, shape.value_width(), shape.positions, shape.cache_heads, row_bytes,
                workload.values_at()),
        mask, static_cast<float>(1 / std::sqrt(shape.width)), 0.0F, 0.0F);
    graphs_.push_back(ggml.call<void*>("ggml_new_graph_custom", context, kGraphSize, false));
    ggml.call("ggml_build_forward_expand", graphs_.back(), y);
    if (y_.empty()) y_ = {ggml.call<const float*>("ggml_get_data", y), workload.outputs()};
  }
  runner_.emplace(ggml, graphs_.front(), workload.threads);
}

}  // namespace jitbench
