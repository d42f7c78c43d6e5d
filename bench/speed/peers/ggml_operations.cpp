#include "speed/peers/ggml_operations.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "speed/peers/ggml_contender.hpp"

namespace jitbench {
namespace {

constexpr int kGgmlF32 = 0;
constexpr int kGgmlF16 = 1;

bool takes_product(const GgmlLibrary& ggml, const GgmlStorage& storage, int type, void* weights,
                   void* product) {
  if (storage.ik_repack) return ggml.call<int>("iqk_repacked_type", weights) != type;
  return storage.device == nullptr ||
         ggml.call<bool>("ggml_backend_dev_supports_op", storage.device, product);
}

}  // namespace

std::unique_ptr<Contender> ggml_product(const GgmlLibrary& ggml, const Workload& workload,
                                        const GgmlStorage& storage, Method method) {
  const AnyWeights weights = workload.weights.prepack(Order::row_major);
  const std::span<const std::byte> bytes = weights.bytes();
  const int type = static_cast<int>(weights.format().info().gguf_type);
  std::vector<void*> copies(workload.copies(bytes.size()));
  const std::size_t bytes_per_copy =
      2 * ggml.call<std::size_t>("ggml_tensor_overhead") +
      ggml.call<std::size_t>("ggml_graph_overhead_custom", GgmlContender::kGraphSize, false);
  auto peer = std::make_unique<GgmlContender>(ggml, (copies.size() + 1) * bytes_per_copy, false);
  const auto own_buffer = [&](void* buffer) {
    return peer->own(buffer, "ggml_backend_buffer_free");
  };
  const auto base_of = [&](void* buffer) {
    return ggml.call<void*>("ggml_backend_buffer_get_base", buffer);
  };
  const auto host_buffer = [&](std::size_t floats) {
    void* plain = ggml.call<void*>("ggml_backend_cpu_buffer_type");
    return own_buffer(ggml.call<void*>("ggml_backend_buft_alloc_buffer", plain, 4 * floats));
  };

  for (void*& copy : copies) copy = peer->matrix(type, weights.out(), weights.in());
  void* buffer =
      own_buffer(peer->make("ggml_backend_alloc_ctx_tensors_from_buft", storage.buffer_type));
  prefer_huge_pages(base_of(buffer),
                    ggml.call<std::size_t>("ggml_backend_buffer_get_size", buffer));

  void* x = peer->matrix(kGgmlF32, workload.m, weights.in());
  void* x_buffer = host_buffer(workload.x.size());
  ggml.call("ggml_backend_tensor_alloc", x_buffer, x, base_of(x_buffer));
  std::ranges::copy(workload.x, static_cast<float*>(base_of(x_buffer)));

  // All copies write to one y, as quantjit's do.
  const std::size_t outputs = workload.m * weights.out();
  void* y_buffer = host_buffer(outputs);
  for (void* copy : copies) {
    void* y = peer->make("ggml_mul_mat", copy, x);
    ggml.call("ggml_backend_tensor_alloc", y_buffer, y, base_of(y_buffer));
    if (copy == copies.front() && !takes_product(ggml, storage, type, copy, y)) return nullptr;
    peer->add_graph(y, outputs);
  }
  method.weight_bytes = bytes.size();
  method.kernel =
      storage.ik_repack
          ? ggml.call<const char*>("ggml_type_name", ggml.call<int>("iqk_repacked_type", copies[0]))
          : ggml.call<const char*>("ggml_backend_buft_name", storage.buffer_type);
  for (void* copy : copies) {
    ggml.call("ggml_backend_tensor_set", copy, bytes.data(), std::size_t{0}, bytes.size());
    if (storage.ik_repack) ggml.call("iqk_repack_tensor", copy);
  }
  peer->finish(method, workload.threads);
  return peer;
}

std::unique_ptr<Contender> ggml_attention(const GgmlLibrary& ggml,
                                          const AttentionWorkload& workload) {
  constexpr std::size_t kOverheadBytes = 1 << 14;
  const AttentionShape& shape = workload.shape;
  const std::size_t size =
      4 * workload.q.size() + 2 * workload.mask.size() + kOverheadBytes +
      workload.copies * (workload.cache.size() + 4 * workload.outputs() + kOverheadBytes);
  auto peer = std::make_unique<GgmlContender>(ggml, size, true);
  const auto tensor = [&](int type, std::int64_t rows, std::int64_t columns, const auto& values) {
    void* made = peer->matrix(type, rows, columns);
    std::memcpy(ggml.call<void*>("ggml_get_data", made), values.data(),
                std::span(values).size_bytes());
    return made;
  };
  // Heads lie side by side, but the operation takes them as its slower axis.
  const auto by_head = [&](void* of, std::int64_t width, std::int64_t rows, std::int64_t heads,
                           std::size_t row_bytes, std::size_t offset) {
    return peer->make("ggml_view_3d", of, width, rows, heads, heads * row_bytes, row_bytes, offset);
  };
  void* q = by_head(tensor(kGgmlF32, workload.tokens * shape.heads, shape.width, workload.q),
                    shape.width, workload.tokens, shape.heads, 4 * shape.width, 0);
  void* mask =
      tensor(kGgmlF16, workload.mask.size() / shape.positions, shape.positions, workload.mask);

  const std::size_t row_bytes = workload.row_bytes;
  const auto scale = static_cast<float>(1 / std::sqrt(shape.width));
  for (std::uint64_t copy = 0; copy < workload.copies; ++copy) {
    void* cache = tensor(static_cast<int>(workload.format.info().gguf_type),
                         workload.cache.size() / row_bytes, shape.width, workload.cache);
    void* keys = by_head(cache, shape.width, shape.positions, shape.cache_heads, row_bytes, 0);
    void* values = by_head(cache, shape.value_width(), shape.positions, shape.cache_heads,
                           row_bytes, workload.values_at());
    peer->add_graph(peer->make("ggml_flash_attn_ext", q, keys, values, mask, scale, 0.0F, 0.0F),
                    workload.outputs());
  }
  peer->finish({}, workload.threads);
  return peer;
}

}  // namespace jitbench
