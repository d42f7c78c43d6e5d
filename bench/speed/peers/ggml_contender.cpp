#include "speed/peers/ggml_contender.hpp"

#include <new>

namespace jitbench {
namespace {

// ggml_init_params
struct GgmlContextParameters {
  std::size_t size;
  void* memory;
  bool no_tensor_data;
};

}  // namespace

GgmlContender::GgmlContender(const GgmlLibrary& ggml, std::size_t size, bool with_data)
    : ggml_(ggml),
      compute_(ggml.function<int(void*, Plan*)>("ggml_graph_compute")),
      memory_(allocate_huge_pages(size)),
      context_(
          own(ggml.call<void*>("ggml_init", GgmlContextParameters{size, memory_.get(), !with_data}),
              "ggml_free")) {}

void* GgmlContender::own(void* object, const char* free_function) {
  if (object == nullptr) throw std::bad_alloc();
  return owned_.emplace_back(object, ggml_.function<void(void*)>(free_function)).get();
}

void GgmlContender::add_graph(void* result, std::size_t outputs) {
  if (graphs_.empty()) y_ = {ggml_.call<const float*>("ggml_get_data", result), outputs};
  graphs_.push_back(make("ggml_new_graph_custom", kGraphSize, false));
  ggml_.call("ggml_build_forward_expand", graphs_.back(), result);
}

void GgmlContender::finish(const Method& method, int threads) {
  method_ = method;
  method_.copies = graphs_.size();
  void* pool = nullptr;
  if (ggml_.has("ggml_threadpool_new")) {
    // Opaque, with room to grow.
    alignas(std::max_align_t) std::array<std::byte, 8192> parameters{};
    ggml_.call("ggml_threadpool_params_init", parameters.data(), threads);
    pool = own(ggml_.call<void*>("ggml_threadpool_new", parameters.data()), "ggml_threadpool_free");
  }
  // A peer without thread pools ignores the last argument.
  plan_ = ggml_.call<Plan>("ggml_graph_plan", graphs_.front(), threads, pool);
  if (plan_.work_data != nullptr || plan_.threads < 1 || plan_.threads > threads) {
    fail("{} has an unknown ggml_cplan layout; use another version", ggml_.path().string());
  }
  if (plan_.work_size == 0) return;
  work_ = allocate_huge_pages(plan_.work_size);
  plan_.work_data = work_.get();
}

void GgmlContender::multiply(std::size_t copy) {
  if (const int status = compute_(graphs_[copy], &plan_); status != 0)
    fail("{} failed with ggml status {}", ggml_.path().string(), status);
}

}  // namespace jitbench
