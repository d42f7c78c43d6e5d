// A part of <quantjit/quantjit.hpp>: safetensors checkpoints.
#pragma once

#include <quantjit/parts/context.hpp>

namespace quantjit {

class Checkpoint {
 public:
  // A folder, or one of its files.
  explicit Checkpoint(const std::filesystem::path& path)
      : handle_(detail::make(qj_checkpoint_destroy, qj_checkpoint_open,
                             detail::path_text(path).c_str())) {}

  std::vector<std::filesystem::path> paths() const {
    std::vector<std::filesystem::path> paths;
    while (const char* path = qj_checkpoint_path(handle(), paths.size()))
      paths.push_back(detail::path_from(path));
    return paths;
  }
  std::vector<Info<qj_tensor_info>> tensors() const {
    return detail::infos<qj_tensor_info>(qj_checkpoint_tensor_count, qj_checkpoint_get_tensor_info,
                                         handle_);
  }
  // Each call imports the tensor anew, on the threads of the context if there is one.
  AnyWeights weights(const std::string& name, Order order = Order::row_major,
                     const Context* context = nullptr) const {
    return AnyWeights(detail::make(qj_weights_destroy, qj_checkpoint_weights, handle(),
                                   name.c_str(), static_cast<qj_order>(order),
                                   context != nullptr ? context->handle() : nullptr));
  }
  const qj_checkpoint* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<const qj_checkpoint> handle_;
};

}  // namespace quantjit
