// The ggml that is running in this process.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ggml_abi.hpp"

namespace quantjit::llama {

class Host {
 public:
  // Throws, with the reason, unless its layouts are known ones.
  Host(void* library, void* registry);

  // A letter for each function of a buffer type and of a buffer; see host.cpp.
  std::string_view type_slots;
  std::string_view buffer_slots;
  Words type_of(Words buffer) const { return static_cast<Words>(buffer[buffer_slots.size()]); }
  void* context_of(Words buffer) const { return buffer[buffer_slots.size() + 1]; }
  Words make_buffer(Words type, std::array<void*, 16> functions, void* context,
                    std::size_t size) const;
  // Whether a model owns it, as opposed to being made for a question about one weight.
  bool holds_weights(Words buffer) const;

  std::vector<Words>& extra_buffer_types() const;
  // The first of those that llama.cpp is told of.
  Words first_offered_type() const;

  const char* op_name(const Tensor& op) const;
  std::size_t bytes_of(const Tensor& tensor) const;
  const TypeTraits& traits_of(int type) const;
  // Whether the graph forbids rounding this product's activations to 8 bits.
  bool wants_exact(const Tensor& op) const;

  // Returns once all workers have called it, and starts the count of take_item.
  void meet(const Worker& worker) const;
  // A worker's first item is its index, and this gives the later ones.
  int take_item(const Worker& worker) const { return add_to_counter_(worker.pool, 1); }

  std::string version;
  void* device = nullptr;
  int mul_mat = 0;
  int mul_mat_id = 0;
  int get_rows = 0;

 private:
  template <class Function>
  Function* find(const char* name) const;
  // Arguments must have the exact types of the function's parameters.
  template <class Result = void, class... Arguments>
  Result call(const char* name, Arguments... arguments) const;
  void require(bool holds, std::string_view what) const;
  void recognize_buffers();
  void recognize_tensors();
  void recognize_classes() const;

  void* library_;
  void* registry_;
  void (*barrier_)(void* pool);
  void (*set_counter_)(void* pool, int value);
  int (*add_to_counter_)(void* pool, int value);
  int (*source_precision_)(const Tensor* op, int source);  // null in older versions
};

}  // namespace quantjit::llama
