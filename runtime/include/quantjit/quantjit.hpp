// The C++20 face of quantjit.h: owning handles, spans, exceptions, and block order in the type.
#pragma once

#include <quantjit/quantjit.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace quantjit {

enum class Order {
  row_major = QJ_ORDER_ROW_MAJOR,
  input_major = QJ_ORDER_INPUT_MAJOR,
  panel = QJ_ORDER_PANEL
};

enum class Isa {
  best = QJ_ISA_BEST,
  scalar = QJ_ISA_SCALAR,
  avx2 = QJ_ISA_AVX2,
  avx_vnni = QJ_ISA_AVX_VNNI,
  avx512 = QJ_ISA_AVX512,
  avx512_vnni = QJ_ISA_AVX512_VNNI
};

enum class Activations { f32 = QJ_ACTIVATIONS_F32, i8 = QJ_ACTIVATIONS_I8 };

class Error : public std::runtime_error {
 public:
  Error(qj_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  qj_status status() const { return status_; }

 private:
  qj_status status_;
};

// A C struct whose strings stay valid as long as it does, even if it came from a temporary.
template <class Struct>
struct Info : Struct {
  std::shared_ptr<const void> owner;
};

namespace detail {

inline void check(qj_status status) {
  if (status != QJ_OK) throw Error(status, qj_last_error());
}

// Calls a C function whose last parameter receives a new object.
template <class T, class Create, class... Args>
std::shared_ptr<T> make(void (*destroy)(T*), Create create, Args... args) {
  T* object = nullptr;
  check(create(args..., &object));
  return {object, destroy};
}

// Calls a C function whose last parameter is a struct to fill.
template <class Struct, class Get, class... Args>
Struct query(Get get, Args... args) {
  Struct result = QJ_INIT(Struct);
  check(get(args..., &result));
  return result;
}

// The same, where the struct points into the object that is the first argument.
template <class Struct, class Get, class T, class... Args>
Info<Struct> info(Get get, const std::shared_ptr<T>& owner, Args... args) {
  return {query<Struct>(get, owner.get(), args...), owner};
}

template <class>
inline constexpr bool never = false;

}  // namespace detail

struct Shape {
  std::uint64_t out = 0;
  std::uint64_t in = 0;
  std::uint64_t experts = 1;
  std::uint64_t stride = 0;  // see qj_layout

  qj_layout layout(Order order) const {
    qj_layout layout = QJ_INIT(qj_layout);
    layout.order = static_cast<qj_order>(order);
    layout.out = out;
    layout.in = in;
    layout.experts = experts;
    layout.stride = stride;
    return layout;
  }
};

class Format {
 public:
  explicit Format(std::shared_ptr<const qj_format> handle) : handle_(std::move(handle)) {}

  static Format find(const std::string& name) {
    return Format(detail::make(qj_format_destroy, qj_format_find, name.c_str()));
  }
  static Format load(const std::filesystem::path& path) {
    return Format(detail::make(qj_format_destroy, qj_format_load, path.c_str()));
  }
  static Format parse(std::string_view descriptor) {
    return Format(
        detail::make(qj_format_destroy, qj_format_parse, descriptor.data(), descriptor.size()));
  }
  static std::vector<std::string> names() {
    std::istringstream lines(detail::make(qj_string_destroy, qj_format_names).get());
    std::vector<std::string> names;
    for (std::string name; std::getline(lines, name);) names.push_back(name);
    return names;
  }

  Info<qj_format_info> info() const {
    return detail::info<qj_format_info>(qj_format_get_info, handle_);
  }
  std::string name() const { return info().name; }
  // By fingerprint, not by name.
  bool operator==(const Format& other) const {
    return info().fingerprint == other.info().fingerprint;
  }
  std::uint64_t packed_size(Order order, const Shape& shape) const {
    const qj_layout layout = shape.layout(order);
    std::uint64_t size = 0;
    detail::check(qj_packed_size(handle(), &layout, &size));
    return size;
  }
  const qj_format* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<const qj_format> handle_;
};

// Memory for new weights. Without any, they own their bytes.
using Buffer = std::optional<std::span<std::byte>>;

template <Order order>
class Weights;

// Weights whose order is known only at run time. Copies share the bytes.
class AnyWeights {
 public:
  explicit AnyWeights(std::shared_ptr<const qj_weights> handle) : handle_(std::move(handle)) {}
  AnyWeights(const Format& format, Order order, const Shape& shape,
             std::span<const std::byte> bytes) {
    const qj_layout layout = shape.layout(order);
    *this = create(qj_weights_view, format.handle(), &layout, bytes.data(), bytes.size());
  }
  static AnyWeights random(const Format& format, Order order, const Shape& shape,
                           std::uint64_t seed) {
    const qj_layout layout = shape.layout(order);
    return create(qj_weights_random, format.handle(), &layout, seed);
  }

  static AnyWeights quantize(const Format& format, Order order, const Shape& shape,
                             std::span<const float> values, Buffer buffer = std::nullopt) {
    const qj_layout layout = shape.layout(order);
    return create(qj_weights_quantize, format.handle(), &layout, values.data(), values.size(),
                  address(buffer), buffer ? buffer->size() : 0);
  }

  Format format() const { return Format({handle_, info().format}); }
  Order order() const { return static_cast<Order>(info().order); }
  std::uint64_t out() const { return info().out; }
  std::uint64_t in() const { return info().in; }
  std::uint64_t experts() const { return info().experts; }
  // All that a view of the same format, order and shape needs. So it throws for a range of rows and
  // for weights with a stride.
  std::span<const std::byte> bytes() const {
    const qj_weights_info stored = info();
    if (stored.stored_out != stored.out || stored.stride != 0) {
      throw Error(QJ_ERROR_ARGUMENT,
                  "these weights lie among other bytes; prepack(order()) copies them out");
    }
    return {static_cast<const std::byte*>(stored.data), stored.size};
  }

  float get(std::uint64_t o, std::uint64_t i) const {
    float value = 0;
    detail::check(qj_weights_get(handle(), o, i, &value));
    return value;
  }
  void dequantize(std::span<float> values) const {
    detail::check(qj_weights_dequantize(handle(), values.data(), values.size()));
  }
  std::vector<float> dequantize() const {
    std::vector<float> values(experts() * out() * in());
    dequantize(values);
    return values;
  }

  AnyWeights rows(std::uint64_t first, std::uint64_t count) const {
    return create(qj_weights_rows, handle(), first, count);
  }
  AnyWeights expert(std::uint64_t index) const {
    return create(qj_weights_expert, handle(), index);
  }
  AnyWeights prepack(Order to, Buffer buffer = std::nullopt) const {
    return create(qj_weights_prepack, handle(), static_cast<qj_order>(to), address(buffer),
                  buffer ? buffer->size() : 0);
  }
  template <Order to>
  Weights<to> prepack(Buffer buffer = std::nullopt) const {
    return Weights<to>(prepack(to, buffer));
  }

  template <class Packed = void>
  AnyWeights transpose() const {
    static_assert(detail::never<Packed>,
                  "Packed weights have no transpose: their blocks run along `in`. "
                  "Call context.matmulWT(x, w, y), which computes x * W^T from W as stored.");
    return *this;
  }

  const qj_weights* handle() const { return handle_.get(); }

 private:
  template <class Create, class... Args>
  static AnyWeights create(Create function, Args... args) {
    return AnyWeights(detail::make(qj_weights_destroy, function, args...));
  }
  // An empty buffer may be null, which would ask the library to allocate.
  static void* address(const Buffer& buffer) {
    static std::byte nothing;
    return !buffer ? nullptr : buffer->empty() ? &nothing : buffer->data();
  }
  qj_weights_info info() const {
    return detail::query<qj_weights_info>(qj_weights_get_info, handle());
  }

  std::shared_ptr<const qj_weights> handle_;
};

template <Order block_order>
class Weights : public AnyWeights {
 public:
  Weights(const Format& format, const Shape& shape, std::span<const std::byte> bytes)
      : AnyWeights(format, block_order, shape, bytes) {}
  explicit Weights(const AnyWeights& weights) : AnyWeights(weights) {
    if (order() != block_order) {
      throw Error(QJ_ERROR_ARGUMENT, "these weights are in another block order; prepack them");
    }
  }
  template <Order other>
  explicit Weights(const Weights<other>&) = delete;  // prepack changes the order; a cast cannot

  Weights rows(std::uint64_t first, std::uint64_t count) const {
    return Weights(AnyWeights::rows(first, count));
  }
  Weights expert(std::uint64_t index) const { return Weights(AnyWeights::expert(index)); }
};

namespace detail {

inline std::uint64_t count_rows(std::span<const float> x, const AnyWeights& w, std::span<float> y) {
  const std::uint64_t in = w.in();
  const std::uint64_t out = w.out();
  const std::uint64_t m = in != 0 ? x.size() / in : out != 0 ? y.size() / out : 0;
  if (x.size() == m * in && y.size() == m * out) return m;
  using std::to_string;
  throw Error(QJ_ERROR_ARGUMENT, "x has " + to_string(x.size()) + " values and y has " +
                                     to_string(y.size()) + "; give them equally many rows, of " +
                                     to_string(in) + " and of " + to_string(out));
}

inline qj_matmul product(std::uint64_t m, std::span<const float> x, const AnyWeights& w,
                         std::span<float> y, Activations activations) {
  qj_matmul call = QJ_INIT(qj_matmul);
  call.weights = w.handle();
  call.activations = static_cast<qj_activations>(activations);
  call.m = m;
  call.x = x.data();
  call.x_length = x.size();
  call.y = y.data();
  call.y_length = y.size();
  return call;
}

}  // namespace detail

// One product, y = x * W^T. It borrows x and y.
class Matmul {
 public:
  // x and y hold equally many densely packed rows.
  Matmul(std::span<const float> x, const AnyWeights& w, std::span<float> y,
         Activations activations = Activations::f32)
      : Matmul(detail::count_rows(x, w, y), x, 0, w, y, 0, activations) {}
  Matmul(std::uint64_t m, std::span<const float> x, std::uint64_t x_stride, AnyWeights w,
         std::span<float> y, std::uint64_t y_stride, Activations activations = Activations::f32)
      : weights_(std::move(w)), call_(detail::product(m, x, weights_, y, activations)) {
    call_.x_stride = x_stride;
    call_.y_stride = y_stride;
  }

  const qj_matmul* get() const { return &call_; }

 private:
  AnyWeights weights_;
  qj_matmul call_;
};

struct ContextOptions {
  Isa isa = Isa::best;
  std::uint64_t threads = 0;
  std::function<void(std::string_view line)> log = nullptr;  // may be called from any thread
  std::shared_ptr<const qj_profile> profile = nullptr;       // takes a Profile; see tuning.hpp
};

class Context {
 public:
  explicit Context(const ContextOptions& options = {}) {
    qj_context_options c_options = QJ_INIT(qj_context_options);
    c_options.isa = static_cast<qj_isa>(options.isa);
    c_options.threads = options.threads;
    c_options.profile = options.profile.get();
    using Log = decltype(options.log);
    const auto log = options.log ? std::make_shared<Log>(options.log) : nullptr;
    c_options.log_data = log.get();
    if (log) c_options.log = [](void* to, const char* line) { (*static_cast<Log*>(to))(line); };
    qj_context* context = nullptr;
    detail::check(qj_context_create(&c_options, &context));
    handle_.reset(context, [log](qj_context* done) { qj_context_destroy(done); });
  }

  void matmulWT(std::span<const float> x, const AnyWeights& w, std::span<float> y,
                Activations activations = Activations::f32) const {
    const qj_matmul call = detail::product(detail::count_rows(x, w, y), x, w, y, activations);
    detail::check(qj_matmul_wt(handle(), &call));
  }
  void matmulWT(const Matmul& call) const { detail::check(qj_matmul_wt(handle(), call.get())); }

  // The host's own threads: see qj_matmul_prepare.
  std::uint64_t workspace_size(const Matmul& call) const {
    std::uint64_t size = 0;
    detail::check(qj_matmul_workspace_size(handle(), call.get(), &size));
    return size;
  }
  void prepare(const Matmul& call, std::span<std::byte> workspace, std::uint64_t ith,
               std::uint64_t nth) const {
    detail::check(
        qj_matmul_prepare(handle(), call.get(), workspace.data(), workspace.size(), ith, nth));
  }
  void compute(const Matmul& call, std::span<const std::byte> workspace, std::uint64_t ith,
               std::uint64_t nth) const {
    detail::check(
        qj_matmul_compute(handle(), call.get(), workspace.data(), workspace.size(), ith, nth));
  }

  Info<qj_kernel_info> kernel(const AnyWeights& w, std::uint64_t m,
                              Activations activations = Activations::f32) const {
    const qj_matmul call = detail::product(m, {}, w, {}, activations);
    return detail::info<qj_kernel_info>(qj_matmul_get_kernel, handle_, &call);
  }
  Info<qj_context_info> info() const {
    return detail::info<qj_context_info>(qj_context_get_info, handle_);
  }
  qj_context* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<qj_context> handle_;
};

class Gguf {
 public:
  // `types` says what clashing type ids mean in this file.
  explicit Gguf(const std::filesystem::path& path,
                const std::vector<std::pair<std::int64_t, Format>>& types = {}) {
    std::vector<qj_gguf_type_choice> choices;
    choices.reserve(types.size());
    for (const auto& [id, format] : types) choices.push_back({id, format.handle()});
    qj_gguf_options options = QJ_INIT(qj_gguf_options);
    options.types = choices.data();
    options.type_count = choices.size();
    handle_ = detail::make(qj_gguf_destroy, qj_gguf_open, path.c_str(), &options);
  }

  std::vector<std::filesystem::path> part_paths() const {
    std::vector<std::filesystem::path> paths;
    while (const char* path = qj_gguf_part_path(handle(), paths.size())) paths.emplace_back(path);
    return paths;
  }
  std::vector<Info<qj_tensor_info>> tensors() const {
    std::vector<Info<qj_tensor_info>> tensors(qj_gguf_tensor_count(handle()));
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      tensors[i] = detail::info<qj_tensor_info>(qj_gguf_get_tensor_info, handle_, i);
    }
    return tensors;
  }
  Weights<Order::row_major> weights(const std::string& name) const {
    return Weights<Order::row_major>(
        AnyWeights(detail::make(qj_weights_destroy, qj_gguf_weights, handle(), name.c_str())));
  }
  const qj_gguf* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<const qj_gguf> handle_;
};

}  // namespace quantjit
