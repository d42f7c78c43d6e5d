// The ggml that is running in this process.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ggml_abi.hpp"
#include "layouts.hpp"

namespace quantjit::llama {

inline constexpr const char* kBufferTypeName = "QUANTJIT";
inline constexpr const char* kAmxTypeName = "AMX";

class Host {
 public:
  // Throws, with the reason, unless its layouts are known ones.
  Host(void* library, void* registry);

  Layout<type_slot::Slot> type_slots;
  Layout<buffer_slot::Slot> buffer_slots;
  Words type_of(Words buffer) const { return static_cast<Words>(buffer[buffer_slots.size()]); }
  void* context_of(Words buffer) const { return buffer[buffer_slots.size() + 1]; }
  void*& handler_of(Words type) const { return type[type_slots.size() + 1]; }
  Words make_buffer(Words type, Table functions, void* context, std::size_t size) const;
  // Whether a model owns it, as opposed to being made for a question about one weight.
  bool holds_weights(Words buffer) const;
  bool holds_results(Words buffer) const;
  // Whether its tensors lie in this process's memory, in their plain form.
  bool is_ordinary(Words buffer) const { return is_host_(buffer); }
  bool is_on_cpu(Words buffer) const;
  std::string name_of_type(Words type) const;
  std::size_t size_of(Words buffer) const;
  Words plain_buffer_type() const;
  // One without memory, as llama.cpp gives a weight that it asks about.
  Words empty_buffer(Words type) const;
  // Whether one of the functions that the hook stands in for is this ggml's, and no other copy's.
  bool has_hooked(const void* function) const { return function == placer_ || function == marker_; }

  // The slot of a device that says which operations it takes.
  Words support_slot(Words of_device) const;
  // That of ggml's BLAS; null without one.
  Words blas_support_slot() const;

  std::vector<Words>& extra_buffer_types() const;
  // The first of those that llama.cpp is told of.
  Words first_offered_type() const;

  std::span<const Tensor* const> nodes_of(void* graph) const;
  const char* op_name(const Tensor& op) const;
  // Its name, or else its type and shape.
  std::string describe(const Tensor& tensor) const;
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
  int flash_attention = -1;  // if the node is laid out as expected

 private:
  template <class Function>
  Function* find(const char* name) const;
  // Arguments must have the exact types of the function's parameters.
  template <class Result = void, class... Arguments>
  Result call(const char* name, Arguments... arguments) const;
  // `fact` completes "this ggml ...". The advice depends on which side is behind.
  [[noreturn]] void refuse(std::string_view fact) const;
  void require(bool holds, std::string_view what) const;
  void recognize_version();
  void recognize_buffers();
  void recognize_tensors();
  void recognize_classes() const;

  void* library_;
  void* registry_;
  bool is_old_ = false;
  void (*barrier_)(void* pool) = nullptr;
  void (*set_counter_)(void* pool, int value) = nullptr;
  int (*add_to_counter_)(void* pool, int value) = nullptr;
  int (*usage_of_)(Words buffer) = nullptr;
  bool (*is_host_)(Words buffer) = nullptr;
  const void* placer_ = nullptr;
  const void* marker_ = nullptr;
  int (*source_precision_)(const Tensor* op, int source) = nullptr;  // null in older versions
};

}  // namespace quantjit::llama
