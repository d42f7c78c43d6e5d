#include "speed/peers/ggml_product.hpp"

#include <algorithm>

namespace jitbench {
namespace {

constexpr std::size_t kGraphSize = 4;  // nodes and leaves

int type_of(const AnyWeights& weights) { return weights.format().info().gguf_type; }

}  // namespace

std::unique_ptr<GgmlProduct> GgmlProduct::create(const GgmlLibrary& ggml, const Workload& workload,
                                                 const GgmlStorage& storage, const Method& method) {
  const AnyWeights weights = workload.weights.prepack(Order::row_major);
  const std::uint64_t copies = workload.copies(weights.bytes().size());
  auto product = std::make_unique<GgmlProduct>(ggml, workload, storage.buffer_type, copies);
  if (!product->accepts(storage, type_of(weights))) return nullptr;

  product->method_ = method;
  product->method_.weight_bytes = weights.bytes().size();
  product->method_.copies = copies;
  product->method_.kernel =
      storage.ik_repack
          ? ggml.call<const char*>("ggml_type_name",
                                   ggml.call<int>("iqk_repacked_type", product->weights_.front()))
          : ggml.call<const char*>("ggml_backend_buft_name", storage.buffer_type);
  product->fill_weights(weights, storage.ik_repack);
  product->runner_.emplace(ggml, product->graphs_.front(), workload.threads);
  return product;
}

GgmlProduct::GgmlProduct(const GgmlLibrary& ggml, const Workload& workload, void* buffer_type,
                         std::uint64_t copies)
    : ggml_(ggml) {
  const std::size_t bytes_per_copy =
      2 * ggml.call<std::size_t>("ggml_tensor_overhead") +
      ggml.call<std::size_t>("ggml_graph_overhead_custom", kGraphSize, false);
  const GgmlContextParameters parameters{(copies + 1) * bytes_per_copy, nullptr, true};
  context_ = own(ggml_, ggml.call<void*>("ggml_init", parameters), "ggml_free");

  const AnyWeights& weights = workload.weights;
  weights_.resize(copies);
  for (void*& copy : weights_) copy = new_matrix(type_of(weights), weights.out(), weights.in());
  void* buffer =
      ggml.call<void*>("ggml_backend_alloc_ctx_tensors_from_buft", context_.get(), buffer_type);
  buffers_.push_back(own(ggml_, buffer, "ggml_backend_buffer_free"));
  prefer_huge_pages(base_of(buffer),
                    ggml.call<std::size_t>("ggml_backend_buffer_get_size", buffer));

  void* x = new_matrix(kGgmlF32, workload.m, weights.in());
  void* x_buffer = new_host_buffer(workload.x.size_bytes());
  place(x, x_buffer);
  std::copy(workload.x.begin(), workload.x.end(), static_cast<float*>(base_of(x_buffer)));

  // All copies write to one y, as quantjit's do.
  const std::size_t y_length = workload.m * weights.out();
  void* y_buffer = new_host_buffer(y_length * sizeof(float));
  y_ = {static_cast<const float*>(base_of(y_buffer)), y_length};
  for (void* copy : weights_) {
    products_.push_back(ggml.call<void*>("ggml_mul_mat", context_.get(), copy, x));
    place(products_.back(), y_buffer);
    graphs_.push_back(ggml.call<void*>("ggml_new_graph_custom", context_.get(), kGraphSize, false));
    ggml.call("ggml_build_forward_expand", graphs_.back(), products_.back());
  }
}

void* GgmlProduct::new_host_buffer(std::size_t size) {
  void* type = ggml_.call<void*>("ggml_backend_cpu_buffer_type");
  void* buffer = ggml_.call<void*>("ggml_backend_buft_alloc_buffer", type, size);
  buffers_.push_back(own(ggml_, buffer, "ggml_backend_buffer_free"));
  return buffer;
}

void* GgmlProduct::base_of(void* buffer) const {
  return ggml_.call<void*>("ggml_backend_buffer_get_base", buffer);
}

void* GgmlProduct::new_matrix(int type, std::int64_t rows, std::int64_t columns) const {
  return ggml_.call<void*>("ggml_new_tensor_2d", context_.get(), type, columns, rows);
}

void GgmlProduct::place(void* tensor, void* buffer) const {
  ggml_.call("ggml_backend_tensor_alloc", buffer, tensor, base_of(buffer));
}

bool GgmlProduct::accepts(const GgmlStorage& storage, int type) const {
  if (storage.ik_repack) return ggml_.call<int>("iqk_repacked_type", weights_.front()) != type;
  return storage.device == nullptr ||
         ggml_.call<bool>("ggml_backend_dev_supports_op", storage.device, products_.front());
}

void GgmlProduct::fill_weights(const AnyWeights& weights, bool ik_repack) const {
  const std::span<const std::byte> bytes = weights.bytes();
  for (void* copy : weights_) {
    ggml_.call("ggml_backend_tensor_set", copy, bytes.data(), std::size_t{0}, bytes.size());
    if (ik_repack) ggml_.call("iqk_repack_tensor", copy);
  }
}

}  // namespace jitbench
