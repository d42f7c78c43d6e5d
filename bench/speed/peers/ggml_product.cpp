#include "speed/peers/ggml_product.hpp"

#include <algorithm>
#include <new>

namespace jitbench {
namespace {

constexpr int kF32Type = 0;
constexpr std::size_t kGraphSize = 4;  // nodes and leaves

// ggml_init_params
struct ContextParameters {
  std::size_t size;
  void* memory;
  bool no_tensor_data;
};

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
  product->make_plan(workload.threads);
  return product;
}

GgmlProduct::GgmlProduct(const GgmlLibrary& ggml, const Workload& workload, void* buffer_type,
                         std::uint64_t copies)
    : ggml_(ggml), compute_(ggml.function<int(void*, Plan*)>("ggml_graph_compute")) {
  const std::size_t bytes_per_copy =
      2 * ggml.call<std::size_t>("ggml_tensor_overhead") +
      ggml.call<std::size_t>("ggml_graph_overhead_custom", kGraphSize, false);
  const ContextParameters parameters{(copies + 1) * bytes_per_copy, nullptr, true};
  context_ = own(ggml.call<void*>("ggml_init", parameters), "ggml_free");

  const AnyWeights& weights = workload.weights;
  weights_.resize(copies);
  for (void*& copy : weights_) copy = new_matrix(type_of(weights), weights.out(), weights.in());
  void* buffer =
      ggml.call<void*>("ggml_backend_alloc_ctx_tensors_from_buft", context_.get(), buffer_type);
  buffers_.push_back(own(buffer, "ggml_backend_buffer_free"));
  prefer_huge_pages(base_of(buffer),
                    ggml.call<std::size_t>("ggml_backend_buffer_get_size", buffer));

  void* x = new_matrix(kF32Type, workload.m, weights.in());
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

void GgmlProduct::multiply(std::size_t copy) {
  if (const int status = compute_(graphs_[copy], &plan_); status != 0) {
    fail("{} failed with ggml status {}", method_.engine, status);
  }
}

GgmlProduct::Object GgmlProduct::own(void* object, const char* free_function) const {
  if (object == nullptr) throw std::bad_alloc();
  return {object, ggml_.function<void(void*)>(free_function)};
}

void* GgmlProduct::new_host_buffer(std::size_t size) {
  void* type = ggml_.call<void*>("ggml_backend_cpu_buffer_type");
  void* buffer = ggml_.call<void*>("ggml_backend_buft_alloc_buffer", type, size);
  buffers_.push_back(own(buffer, "ggml_backend_buffer_free"));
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

// The graphs differ only in the address of their weights, so one plan serves them all.
void GgmlProduct::make_plan(int threads) {
  if (ggml_.has("ggml_threadpool_new")) {
    alignas(std::max_align_t) std::array<std::byte, 8192>
        parameters{};  // opaque, with room to grow
    ggml_.call("ggml_threadpool_params_init", parameters.data(), threads);
    thread_pool_ =
        own(ggml_.call<void*>("ggml_threadpool_new", parameters.data()), "ggml_threadpool_free");
  }
  // A peer without thread pools ignores the last argument.
  plan_ = ggml_.call<Plan>("ggml_graph_plan", graphs_.front(), threads, thread_pool_.get());
  if (plan_.work_data != nullptr || plan_.threads < 1 || plan_.threads > threads) {
    fail("{} has an unknown ggml_cplan layout; use another version", ggml_.path().string());
  }
  if (plan_.work_size > 0) plan_.work_data = base_of(new_host_buffer(plan_.work_size));
}

}  // namespace jitbench
