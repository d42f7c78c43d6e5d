#include "abi/host.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <sstream>
#include <stdexcept>

namespace quantjit::llama {
namespace {

constexpr int kOldestApi = 2;
constexpr int kNewestApi = 3;
// Only to tell which side is behind, once a part of ggml is found to be unknown.
constexpr std::array kOldestVersion = {0, 9, 5};
constexpr const char* kOldestTestedBuild = "b8646";

constexpr std::size_t kObjectBytes = 32;  // before each tensor in a ggml context
constexpr int kWeightsUsage = 1;
constexpr int kComputeUsage = 2;
constexpr int kEightBitPrecision = 30;  // finer ones have lower numbers, and 0 is no wish

struct ContextParameters {
  std::size_t size;
  void* memory;
  bool without_data;
};

// Whether a table of the plain CPU buffer has functions in just the `plain` slots of `layout`.
template <class Slot>
bool matches(Layout<Slot> layout, std::type_identity_t<Layout<Slot>> plain, Words functions) {
  return std::equal(layout.begin(), layout.end(), functions, [&](Slot slot, void* function) {
    return (std::ranges::count(plain, slot) != 0) == (function != nullptr);
  });
}

}  // namespace

void Host::refuse(std::string_view fact) const {
  const std::string ggml = version.empty() ? "its ggml" : "ggml " + version;
  throw std::runtime_error(
      is_old_ ? fmt::format("this llama.cpp is older than any that quantjit knows: {} {}; upgrade "
                            "llama.cpp to {} or later",
                            ggml, fact, kOldestTestedBuild)
              : fmt::format("{} {}; upgrade quantjit, or use a tested llama.cpp", ggml, fact));
}

void Host::require(bool holds, std::string_view what) const {
  if (!holds) refuse(fmt::format("has {} that this quantjit does not know", what));
}

template <class Function>
Function* Host::find(const char* name) const {
  Function* function = function_in<Function>(library_, name);
  if (function == nullptr) refuse(fmt::format("does not export {}", name));
  return function;
}

template <class Result, class... Arguments>
Result Host::call(const char* name, Arguments... arguments) const {
  return find<Result(Arguments...)>(name)(arguments...);
}

Host::Host(void* library, void* registry) : registry(registry), library_(library) {
  if (library == nullptr)
    throw std::runtime_error(
        "ggml's CPU backend is no shared library; use a llama.cpp where it is");
  recognize_version();
  describe_op_ = find<const char*(const Tensor*)>("ggml_op_desc");
  count_bytes_ = find<std::size_t(const Tensor*)>("ggml_nbytes");
  usage_of_ = find<int(Words)>("ggml_backend_buffer_get_usage");
  is_host_ = find<bool(Words)>("ggml_backend_buffer_is_host");
  hooked_ = {find<void>("ggml_backend_tensor_alloc"), find<void>("ggml_backend_buffer_set_usage"),
             find<void>("ggml_graph_compute")};
  source_precision_ = function_in<int(const Tensor*, int)>(library, "ggml_prec_get_src");
  has_reference_ = qj::find_symbol(library, "ggml_backend_cpu_set_use_ref") != nullptr;
  device = call<void*>("ggml_backend_reg_dev_get", registry, std::size_t{0});
  recognize_buffers();
  recognize_tensors();
  recognize_backends();
}

void Host::recognize_version() {
  // A ggml from before that function may have no API version to read either.
  is_old_ = true;
  version = call<const char*>("ggml_version");
  std::array<int, 3> numbers{};
  char dot = 0;
  std::istringstream(version) >> numbers[0] >> dot >> numbers[1] >> dot >> numbers[2];
  const int api = *static_cast<const int*>(registry);
  is_old_ = api < kOldestApi || (api == kOldestApi && numbers < kOldestVersion);
  require(api >= kOldestApi && api <= kNewestApi, fmt::format("a backend API, version {},", api));
}

void Host::recognize_buffers() {
  Words type = plain_buffer_type();
  for (const auto layout : type_slot::kLayouts) {
    if (matches(layout, type_slot::kPlain, type)) type_slots = layout;
  }
  require(!type_slots.empty(), "a layout of buffer types");

  const std::unique_ptr<void*, void (*)(Words)> buffer(
      call<Words>("ggml_backend_buft_alloc_buffer", type, std::size_t{64}),
      find<void(Words)>("ggml_backend_buffer_free"));
  if (!buffer) throw std::bad_alloc();
  for (const auto layout : buffer_slot::kLayouts) {
    if (matches(layout, buffer_slot::kPlain, buffer.get()) &&
        buffer.get()[layout.size()] == static_cast<void*>(type))
      buffer_slots = layout;
  }
  require(!buffer_slots.empty() &&
              context_of(buffer.get()) == call<void*>("ggml_backend_buffer_get_base", buffer.get()),
          "a layout of buffers");
}

void Host::recognize_tensors() {
  require(call<std::size_t>("ggml_tensor_overhead") == kObjectBytes + sizeof(Tensor),
          "a size of tensors");
  samples_ = {call<void*>("ggml_init", ContextParameters{1 << 16, nullptr, false}),
              find<void(void*)>("ggml_free")};
  void* context = samples_.get();
  const auto make = [&](int type, std::int64_t n0, std::int64_t n1, std::int64_t n2) {
    return call<Tensor*>("ggml_new_tensor_3d", context, type, n0, n1, n2);
  };
  Tensor* w = make(kF32Type, 5, 7, 3);
  Tensor* x = make(kF32Type, 5, 2, 3);
  Tensor* ids = make(kI32Type, 2, 3, 1);
  const Tensor& y = *call<Tensor*>("ggml_mul_mat", context, w, x);
  const Tensor& routed = *call<Tensor*>("ggml_mul_mat_id", context, w, x, ids);
  const Tensor& view = *call<Tensor*>("ggml_view_1d", context, w, std::int64_t{1}, std::size_t{8});
  require(ids->type == kI32Type && y.counts == decltype(y.counts){7, 2, 3, 1} &&
              y.steps == decltype(y.steps){4, 28, 56, 168} && y.sources[0] == w &&
              y.sources[1] == x && routed.sources[2] == ids && view.viewed == w &&
              view.view_offset == 8 && w->data == call<void*>("ggml_get_data", w) &&
              w->name.data() == call<const char*>("ggml_get_name", w),
          "a layout of tensors");
  require(op_name(y) == std::string_view("MUL_MAT") &&
              op_name(routed) == std::string_view("MUL_MAT_ID"),
          "names of operations");
  mul_mat = y.op;
  mul_mat_id = routed.op;
  get_rows = call<Tensor*>("ggml_get_rows", context, w, ids)->op;
  viewing_ops_ = {0, view.op, call<Tensor*>("ggml_reshape_1d", context, x, std::int64_t{30})->op,
                  call<Tensor*>("ggml_permute", context, x, 1, 0, 2, 3)->op,
                  call<Tensor*>("ggml_transpose", context, x)->op};
  recognize_graphs(y);

  Tensor* mask = make(kF16Type, 7, 64, 1);
  const Tensor& attention =
      *call<Tensor*>("ggml_flash_attn_ext", context, x, w, w, mask, 1.0F, 2.0F, 3.0F);
  if (attention.sources[0] == x && attention.sources[3] == mask && attention.parameter(0) == 1 &&
      attention.parameter(1) == 2 && attention.parameter(2) == 3 &&
      attention.counts == decltype(y.counts){5, 3, 2, 1})
    flash_attention = attention.op;
}

void Host::recognize_graphs(const Tensor& product) {
  void* context = samples_.get();
  Tensor* sum = call<Tensor*>("ggml_add", context, &product, &product);
  auto* graph = call<NodeList*>("ggml_new_graph_custom", context, std::size_t{8}, false);
  call("ggml_build_forward_expand", graph, sum);
  call("ggml_set_output", sum);
  require(graph->capacity == 8 && graph->node_count == 2 && graph->leaf_count == 2 &&
              graph->nodes == call<Tensor**>("ggml_graph_nodes", graph) &&
              graph->slot_count >= 16 && graph->slot_count < 64 && graph->uses_of(&product) == 2 &&
              graph->uses_of(sum) == 0 && (sum->flags & kOutputFlag) != 0,
          "a layout of graphs");
  computed_flag_ = sum->flags & kComputeFlag;
}

// A backend's own data follows its device.
void Host::recognize_backends() {
  const std::unique_ptr<void*, void (*)(Words)> backend(
      call<Words>("ggml_backend_dev_init", device, nullptr),
      find<void(Words)>("ggml_backend_free"));
  if (!backend) throw std::bad_alloc();
  while (options_slot_ < std::ssize(Table()) && backend.get()[options_slot_] != device)
    ++options_slot_;
  require(options_slot_++ < std::ssize(Table()), "a layout of backends");
  if (!has_reference_) return;
  const bool wanted_before = wants_reference(options_of(backend.get()));
  call("ggml_backend_cpu_set_use_ref", backend.get(), true);
  require(!wanted_before && wants_reference(options_of(backend.get())), "a layout of backends");
}

// The table is passed on the stack, so ggml simply reads as much of it as it knows.
Words Host::make_buffer(Words type, Table functions, void* context, std::size_t size) const {
  return call<Words>("ggml_backend_buffer_init", type, functions, context, size);
}

bool Host::holds_weights(Words buffer) const { return usage_of_(buffer) == kWeightsUsage; }

bool Host::holds_results(Words buffer) const { return usage_of_(buffer) == kComputeUsage; }

bool Host::is_on_cpu(Words buffer) const {
  return is_ordinary(buffer) ||
         call<void*>("ggml_backend_buft_get_device", type_of(buffer)) == device;
}

std::string Host::name_of_type(Words type) const {
  return call<const char*>("ggml_backend_buft_name", type);
}

std::size_t Host::size_of(Words buffer) const {
  return call<std::size_t>("ggml_backend_buffer_get_size", buffer);
}

Words Host::plain_buffer_type() const { return call<Words>("ggml_backend_cpu_buffer_type"); }

Words Host::empty_buffer(Words type) const {
  return call<Words>("ggml_backend_buft_alloc_buffer", type, std::size_t{0});
}

Words Host::blas_support_slot() const {
  const auto device_named = function_in<Words(const char*)>(nullptr, "ggml_backend_dev_by_name");
  if (device_named == nullptr || static_cast<void*>(device_named("CPU")) != device) return nullptr;
  Words blas = device_named("BLAS");
  return blas != nullptr ? support_slot(blas) : nullptr;
}

Words Host::slot_called_by(const char* function, void* table) const {
  return llama::slot_called_by(find<void>(function), table);
}

Words Host::support_slot(Words of_device) const {
  return slot_called_by("ggml_backend_dev_supports_op", static_cast<void*>(of_device));
}

Words Host::compute_slot(Words of_backend) const {
  return slot_called_by("ggml_backend_graph_compute_async", static_cast<void*>(of_backend));
}

std::vector<Words> Host::remote_backends(void* scheduler) const {
  std::vector<Words> backends;
  for (int index = 0; index < call<int>("ggml_backend_sched_get_n_backends", scheduler); ++index) {
    Words backend = call<Words>("ggml_backend_sched_get_backend", scheduler, index);
    if (std::string_view(call<const char*>("ggml_backend_name", backend)).starts_with("RPC"))
      backends.push_back(backend);
  }
  return backends;
}

std::vector<const Tensor*> Host::tensors_of(void* context) const {
  std::vector<const Tensor*> tensors;
  for (auto* tensor = call<Tensor*>("ggml_get_first_tensor", context); tensor != nullptr;
       tensor = call<Tensor*>("ggml_get_next_tensor", context, tensor))
    tensors.push_back(tensor);
  return tensors;
}

bool Host::only_views(const Tensor& op) const {
  return op.viewed != nullptr && std::ranges::count(viewing_ops_, op.op) != 0;
}

bool Host::has_known_form(const Tensor& op) const {
  if (op.op == get_rows) return op.has_at_most(2, 0);
  // The first is a wish for the precision of sums, and the fourth for that of x.
  return op.has_at_most(op.op == mul_mat_id ? 3 : 2, source_precision_ != nullptr ? 4 : 1) &&
         op.parameters[1] == 0 && op.parameters[2] == 0;
}

std::string Host::describe(const Tensor& tensor) const {
  // A graph numbers the tensors that have no name.
  if (!tensor.label().empty() && !tensor.label().starts_with("leaf_"))
    return std::string(tensor.label());
  std::string shape = fmt::format("{} x {}", tensor.counts[1], tensor.counts[0]);
  if (const std::int64_t matrices = tensor.counts[2] * tensor.counts[3]; matrices != 1)
    shape = fmt::format("{} x {}", matrices, shape);
  return fmt::format("a nameless {} tensor of {}", call<const char*>("ggml_type_name", tensor.type),
                     shape);
}

const TypeTraits& Host::traits_of(int type) const {
  const TypeTraits& traits = *call<const TypeTraits*>("ggml_get_type_traits", type);
  require(traits.name == call<const char*>("ggml_type_name", type) &&
              traits.block_weights == call<std::int64_t>("ggml_blck_size", type) &&
              traits.block_bytes == call<std::size_t>("ggml_type_size", type),
          "a layout of type traits");
  return traits;
}

bool Host::wants_exact(const Tensor& op) const {
  const int precision = source_precision_ != nullptr ? source_precision_(&op, 1) : 0;
  return precision != 0 && precision < kEightBitPrecision;
}

Host::Encode Host::encoder_of(int type) const {
  return *call<const Encode*>("ggml_get_type_traits_cpu", type);
}

Tensor Host::custom_node(Task task) const {
  constexpr int kAllThreads = -1;
  constexpr std::int64_t kOne = 1;
  Tensor node = *call<Tensor*>("ggml_custom_4d", samples_.get(), kF32Type, kOne, kOne, kOne, kOne,
                               nullptr, 0, task, kAllThreads, nullptr);
  node.flags |= computed_flag_;
  return node;
}

}  // namespace quantjit::llama
