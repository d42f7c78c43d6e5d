#include "abi/host.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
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

thread_local bool asks_for_own_work = false;

template <int slot>
bool tell_slot(void* /*device*/, int* answer) {
  *answer = slot;
  return false;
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

Host::Host(void* library, void* registry) : library_(library), registry_(registry) {
  if (library == nullptr)
    throw std::runtime_error(
        "ggml's CPU backend is no shared library; use a llama.cpp where it is");
  recognize_version();
  barrier_ = find<void(void*)>("ggml_barrier");
  set_counter_ = find<void(void*, int)>("ggml_threadpool_chunk_set");
  add_to_counter_ = find<int(void*, int)>("ggml_threadpool_chunk_add");
  usage_of_ = find<int(Words)>("ggml_backend_buffer_get_usage");
  is_host_ = find<bool(Words)>("ggml_backend_buffer_is_host");
  placer_ = find<void>("ggml_backend_tensor_alloc");
  marker_ = find<void>("ggml_backend_buffer_set_usage");
  source_precision_ = function_in<int(const Tensor*, int)>(library, "ggml_prec_get_src");
  has_reference_ = qj::find_symbol(library, "ggml_backend_cpu_set_use_ref") != nullptr;
  plan_ = find<Plan(void*, int, void*)>("ggml_graph_plan");
  device = call<void*>("ggml_backend_reg_dev_get", registry, std::size_t{0});
  recognize_buffers();
  recognize_tensors();
  recognize_classes();
}

void Host::recognize_version() {
  // A ggml from before that function may have no API version to read either.
  is_old_ = true;
  version = call<const char*>("ggml_version");
  std::array<int, 3> numbers{};
  char dot = 0;
  std::istringstream(version) >> numbers[0] >> dot >> numbers[1] >> dot >> numbers[2];
  const int api = *static_cast<const int*>(registry_);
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
  soft_max = call<Tensor*>("ggml_soft_max", context, x)->op;
  lone_graph_ = call<void*>("ggml_new_graph_custom", context, std::size_t{1}, false);
  call("ggml_graph_add_node", lone_graph_, &y);
  lone_node_ = call<const Tensor**>("ggml_graph_nodes", lone_graph_);

  Tensor* mask = make(kF16Type, 7, 64, 1);
  const Tensor& attention =
      *call<Tensor*>("ggml_flash_attn_ext", context, x, w, w, mask, 1.0F, 2.0F, 3.0F);
  const auto parameter = [&](int index) {
    return std::bit_cast<float>(attention.parameters[index]);
  };
  if (attention.sources[0] == x && attention.sources[3] == mask && parameter(0) == 1 &&
      parameter(1) == 2 && parameter(2) == 3 && attention.counts == decltype(y.counts){5, 3, 2, 1})
    flash_attention = attention.op;
}

// Each virtual table holds two words of type data, two destructors and two functions.
void Host::recognize_classes() const {
  for (const char* table :
       {"_ZTVN4ggml3cpu17extra_buffer_typeE", "_ZTVN4ggml3cpu13tensor_traitsE"}) {
    require(qj::symbol_size(find<void>(table)) == 6 * sizeof(void*),
            "an interface for extra buffer types");
  }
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

// ggml shows the slot: it is given a table whose every function tells its own number.
Words Host::slot_called_by(const char* name, Words table) const {
  int called = 0;
  Table probe = []<int... slots>(std::integer_sequence<int, slots...>) {
    return Table{reinterpret_cast<void*>(&tell_slot<slots>)...};
  }
  (std::make_integer_sequence<int, Table().size()>());
  call(name, probe.data(), &called);
  return table + called;
}

Words Host::support_slot(Words of_device) const {
  return slot_called_by("ggml_backend_dev_supports_op", of_device);
}

Words Host::compute_slot(Words of_backend) const {
  return slot_called_by("ggml_backend_graph_compute_async", of_backend);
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

// libstdc++ and libc++ both lay out a vector as three pointers.
std::vector<Words>& Host::extra_buffer_types() const {
  return call<std::vector<Words>&>("_Z39ggml_backend_cpu_get_extra_buffer_typesv");
}

Words Host::first_offered_type() const {
  void* list = call<void*>("ggml_backend_reg_get_proc_address", registry_,
                           "ggml_backend_dev_get_extra_bufts");
  return *reinterpret_cast<Words* (*)(void*)>(list)(device);
}

std::span<Tensor* const> Host::nodes_of(void* graph) const {
  return {call<Tensor**>("ggml_graph_nodes", graph),
          static_cast<std::size_t>(call<int>("ggml_graph_n_nodes", graph))};
}

std::vector<const Tensor*> Host::tensors_of(void* context) const {
  std::vector<const Tensor*> tensors;
  for (auto* tensor = call<Tensor*>("ggml_get_first_tensor", context); tensor != nullptr;
       tensor = call<Tensor*>("ggml_get_next_tensor", context, tensor))
    tensors.push_back(tensor);
  return tensors;
}

const char* Host::op_name(const Tensor& op) const {
  return call<const char*>("ggml_op_name", op.op);
}

bool Host::only_views(const Tensor& op) const {
  constexpr std::array<std::string_view, 5> kViews = {"NONE", "VIEW", "RESHAPE", "PERMUTE",
                                                      "TRANSPOSE"};
  return op.viewed != nullptr && std::ranges::count(kViews, op_name(op)) != 0;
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

std::size_t Host::bytes_of(const Tensor& tensor) const {
  return call<std::size_t>("ggml_nbytes", &tensor);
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

std::size_t Host::own_work_size(const Tensor& op, int threads) const {
  const std::scoped_lock lock(lone_graph_mutex_);
  *lone_node_ = &op;
  asks_for_own_work = true;
  const std::size_t size = plan_(lone_graph_, threads, nullptr).work_size;
  asks_for_own_work = false;
  return size;
}

bool Host::is_asking_for_own_work() { return asks_for_own_work; }

void Host::meet(const Worker& worker) const {
  if (worker.index == 0) set_counter_(worker.pool, worker.count);
  barrier_(worker.pool);
}

}  // namespace quantjit::llama
