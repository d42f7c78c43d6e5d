// The ggml that is running in this process.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "abi/functions.hpp"
#include "abi/layouts.hpp"
#include "abi/structs.hpp"

namespace quantjit::llama {

inline constexpr const char* kBufferTypeName = "QUANTJIT";
inline constexpr const char* kUnknownForm =
    "it has an operand or a parameter that this quantjit does not know";
inline constexpr const char* kAmxTypeName = "AMX";

class Host {
 public:
  // Throws, with the reason, unless its layouts are known ones.
  Host(void* library, void* registry);

  Layout<type_slot::Slot> type_slots;
  Layout<buffer_slot::Slot> buffer_slots;
  Words type_of(Words buffer) const { return static_cast<Words>(buffer[buffer_slots.size()]); }
  void* context_of(Words buffer) const { return buffer[buffer_slots.size() + 1]; }
  Words slot_of(Words type, type_slot::Slot slot) const { return slot_in(type, type_slots, slot); }
  Words slot_of(Words buffer, buffer_slot::Slot slot) const {
    return slot_in(buffer, buffer_slots, slot);
  }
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
  bool has_hooked(const void* function) const { return std::ranges::count(hooked_, function) != 0; }

  // Whether programs load its CPU backend while they run, and so cannot call that by name.
  bool is_loadable() const { return qj::find_symbol(library_, "ggml_backend_init") != nullptr; }

  // The slot of `table` that ggml's function of that name calls.
  Words slot_called_by(const char* function, void* table) const;
  // The slot of a device that says which operations it takes.
  Words support_slot(Words of_device) const;
  // That of ggml's BLAS; null without one.
  Words blas_support_slot() const;

  // The RPC clients among a scheduler's backends, and the slot in which one computes a graph.
  std::vector<Words> remote_backends(void* scheduler) const;
  Words compute_slot(Words of_backend) const;

  static std::span<Tensor* const> nodes_of(void* graph) {
    return static_cast<NodeList*>(graph)->all();
  }
  std::vector<const Tensor*> tensors_of(void* context) const;
  // Functions of one or two values have names of their own, such as SILU.
  const char* op_name(const Tensor& op) const { return describe_op_(&op); }
  // Whether it multiplies floats with its first source, in any type and place.
  bool is_product(const Tensor& op) const {
    return (op.op == mul_mat || op.op == mul_mat_id) && op.has_float_rows() &&
           op.sources[1]->has_float_rows();
  }
  // Whether it computes nothing, and so neither reads nor writes.
  bool only_views(const Tensor& op) const;
  // Whether ggml would run it.
  bool computes(const Tensor& op) const {
    return op.op != 0 && !only_views(op) && op.size() != 0 &&
           (op.flags & computed_flag_) == computed_flag_;
  }
  // Whether a product or a lookup of rows has only the sources and parameters known here.
  bool has_known_form(const Tensor& op) const;
  // Its name, or else its type and shape.
  std::string describe(const Tensor& tensor) const;
  std::size_t bytes_of(const Tensor& tensor) const { return count_bytes_(&tensor); }
  const TypeTraits& traits_of(int type) const;
  // Whether the graph forbids rounding this product's activations to 8 bits.
  bool wants_exact(const Tensor& op) const;

  // ggml's quantizer of a row; null if it has none.
  using Encode = void (*)(const float* values, void* row, std::int64_t count);
  Encode encoder_of(int type) const;

  // Whether the caller wants ggml's plainest code, to compare other code with.
  bool wants_reference(const void* options) const {
    return has_reference_ && static_cast<const RunOptions*>(options)->wants_reference;
  }
  void* options_of(Words backend) const { return backend[options_slot_]; }

  // A node that has all of ggml's threads call `task`. It may be copied.
  using Task = void (*)(Tensor* node, int ith, int nth, void* unused);
  Tensor custom_node(Task task) const;

  void* const registry;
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
  void recognize_graphs(const Tensor& product);
  void recognize_backends();

  void* library_;
  bool is_old_ = false;
  bool has_reference_ = false;
  std::shared_ptr<void> samples_;  // a ggml context
  int computed_flag_ = 0;
  std::ptrdiff_t options_slot_ = 0;
  std::vector<int> viewing_ops_;
  const char* (*describe_op_)(const Tensor* op) = nullptr;
  std::size_t (*count_bytes_)(const Tensor* tensor) = nullptr;
  int (*usage_of_)(Words buffer) = nullptr;
  bool (*is_host_)(Words buffer) = nullptr;
  std::array<const void*, 3> hooked_{};
  int (*source_precision_)(const Tensor* op, int source) = nullptr;  // null in older versions
};

}  // namespace quantjit::llama
