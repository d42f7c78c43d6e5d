#include "speed/peers/ggml_runner.hpp"

#include <new>

namespace jitbench {

GgmlObject own(const GgmlLibrary& ggml, void* object, const char* free_function) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, ggml.function<void(void*)>(free_function)};
}

GgmlRunner::GgmlRunner(const GgmlLibrary& ggml, void* graph, int threads)
    : ggml_(ggml), compute_(ggml.function<int(void*, Plan*)>("ggml_graph_compute")) {
  if (ggml_.has("ggml_threadpool_new")) {
    alignas(std::max_align_t) std::array<std::byte, 8192>
        parameters{};  // opaque, with room to grow
    ggml_.call("ggml_threadpool_params_init", parameters.data(), threads);
    thread_pool_ = own(ggml_, ggml_.call<void*>("ggml_threadpool_new", parameters.data()),
                       "ggml_threadpool_free");
  }
  // A peer without thread pools ignores the last argument.
  plan_ = ggml_.call<Plan>("ggml_graph_plan", graph, threads, thread_pool_.get());
  if (plan_.work_data != nullptr || plan_.threads < 1 || plan_.threads > threads) {
    fail("{} has an unknown ggml_cplan layout; use another version", ggml_.path().string());
  }
  if (plan_.work_size == 0) return;
  work_ = allocate_huge_pages(plan_.work_size);
  plan_.work_data = work_.get();
}

void GgmlRunner::run(void* graph) {
  if (const int status = compute_(graph, &plan_); status != 0)
    fail("{} failed with ggml status {}", ggml_.path().string(), status);
}

}  // namespace jitbench
