// The C++20 face of quantjit.h: owning handles, spans, exceptions, and block order in the type.
#pragma once

#include <quantjit/quantjit.h>

#include <concepts>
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
#include <type_traits>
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

enum class Gating {
  none = QJ_GATING_NONE,
  silu = QJ_GATING_SILU,
  gelu = QJ_GATING_GELU,
  gelu_tanh = QJ_GATING_GELU_TANH
};

// The bits of floats of 16 bits.
enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};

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
  friend class Context;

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

// y has `chosen` rows for each of x.
inline std::uint64_t count_rows(std::uint64_t x, const AnyWeights& w, std::uint64_t y,
                                std::uint64_t chosen = 0) {
  const std::uint64_t in = w.in();
  const std::uint64_t out = w.out() * (chosen != 0 ? chosen : 1);
  const std::uint64_t m = in != 0 ? x / in : out != 0 ? y / out : 0;
  if (x == m * in && y == m * out) return m;
  using std::to_string;
  throw Error(QJ_ERROR_ARGUMENT, "x has " + to_string(x) + " values and y has " + to_string(y) +
                                     "; give them equally many rows, of " + to_string(in) +
                                     " and of " + to_string(out));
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

// A borrowed array of float, Float16 or BFloat16.
template <class Void>
class FloatSpan {
  template <class T>
  using Span = std::span<std::conditional_t<std::is_const_v<Void>, const T, T>>;

 public:
  FloatSpan() = default;
  template <std::convertible_to<Span<float>> Values>
  FloatSpan(Values&& values) : FloatSpan(Span<float>(values), QJ_FLOAT_F32) {}
  template <std::convertible_to<Span<Float16>> Values>
  FloatSpan(Values&& values) : FloatSpan(Span<Float16>(values), QJ_FLOAT_F16) {}
  template <std::convertible_to<Span<BFloat16>> Values>
  FloatSpan(Values&& values) : FloatSpan(Span<BFloat16>(values), QJ_FLOAT_BF16) {}

  std::uint64_t size() const { return size_; }
  // Sets the members of a C struct.
  template <class Float, class Word>
  void describe(qj_float_type& type, Float*& floats, Word*& words, std::uint64_t& length) const {
    type = type_;
    floats = type == QJ_FLOAT_F32 ? static_cast<Float*>(data_) : nullptr;
    words = type == QJ_FLOAT_F32 ? nullptr : static_cast<Word*>(data_);
    length = size_;
  }

 private:
  template <class T>
  FloatSpan(std::span<T> values, qj_float_type type)
      : data_(values.data()), size_(values.size()), type_(type) {}

  Void* data_ = nullptr;
  std::uint64_t size_ = 0;
  qj_float_type type_ = QJ_FLOAT_F32;
};

using InputSpan = FloatSpan<const void>;
using OutputSpan = FloatSpan<void>;

// NOLINTBEGIN(readability-redundant-member-init): callers may then name only some members
// As in qj_matmul. The spans are borrowed.
struct MatmulOptions {
  Activations activations = Activations::f32;
  std::span<const float> bias = {};
  bool accumulate = false;
  std::optional<AnyWeights> gate = std::nullopt;
  Gating gating = Gating::none;
  std::span<const float> gate_bias = {};
  std::uint64_t chosen = 0;
  std::span<const std::int32_t> experts = {};
};
// NOLINTEND(readability-redundant-member-init)

// One product, y = x * W^T. It borrows x and y.
class Matmul {
 public:
  // x and y hold equally many densely packed rows.
  Matmul(std::span<const float> x, const AnyWeights& w, std::span<float> y,
         Activations activations = Activations::f32)
      : Matmul(detail::count_rows(x.size(), w, y.size()), x, 0, w, y, 0, activations) {}
  Matmul(std::uint64_t m, std::span<const float> x, std::uint64_t x_stride, AnyWeights w,
         std::span<float> y, std::uint64_t y_stride, Activations activations = Activations::f32)
      : weights_(std::move(w)), call_(detail::product(m, x, weights_, y, activations)) {
    call_.x_stride = x_stride;
    call_.y_stride = y_stride;
  }

  // The same two, in any float types and with options.
  Matmul(InputSpan x, const AnyWeights& w, OutputSpan y, const MatmulOptions& options)
      : Matmul(detail::count_rows(x.size(), w, y.size(), options.chosen), x, 0, w, y, 0, options) {}
  Matmul(std::uint64_t m, InputSpan x, std::uint64_t x_stride, AnyWeights w, OutputSpan y,
         std::uint64_t y_stride, const MatmulOptions& options)
      : Matmul(m, {}, x_stride, std::move(w), {}, y_stride, options.activations) {
    x.describe(call_.x_type, call_.x, call_.x16, call_.x_length);
    y.describe(call_.y_type, call_.y, call_.y16, call_.y_length);
    call_.bias = options.bias.empty() ? nullptr : options.bias.data();
    call_.bias_length = options.bias.size();
    call_.accumulate = options.accumulate ? 1 : 0;
    gate_ = options.gate;
    call_.gate = gate_ ? gate_->handle() : nullptr;
    call_.gating = static_cast<qj_gating>(options.gating);
    call_.gate_bias = options.gate_bias.empty() ? nullptr : options.gate_bias.data();
    call_.gate_bias_length = options.gate_bias.size();
    call_.chosen = options.chosen;
    call_.experts = options.experts.empty() ? nullptr : options.experts.data();
    call_.experts_length = options.experts.size();
  }

  const qj_matmul* get() const { return &call_; }

 private:
  AnyWeights weights_;
  std::optional<AnyWeights> gate_;
  qj_matmul call_;
};

struct ContextOptions {
  Isa isa = Isa::best;
  std::uint64_t threads = 0;
  std::function<void(std::string_view line)> log = nullptr;  // may be called from any thread
  std::shared_ptr<const qj_profile> profile = nullptr;       // takes a Profile; see tuning.hpp
  std::uint64_t nodes = 0;
};

class Context {
 public:
  explicit Context(const ContextOptions& options = {}) {
    qj_context_options c_options = QJ_INIT(qj_context_options);
    c_options.isa = static_cast<qj_isa>(options.isa);
    c_options.threads = options.threads;
    c_options.nodes = options.nodes;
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
    const qj_matmul call =
        detail::product(detail::count_rows(x.size(), w, y.size()), x, w, y, activations);
    detail::check(qj_matmul_wt(handle(), &call));
  }
  void matmulWT(InputSpan x, const AnyWeights& w, OutputSpan y,
                const MatmulOptions& options) const {
    matmulWT(Matmul(x, w, y, options));
  }
  void matmulWT(const Matmul& call) const { detail::check(qj_matmul_wt(handle(), call.get())); }

  // As AnyWeights::prepack and AnyWeights::quantize, on the context's threads.
  AnyWeights prepack(const AnyWeights& w, Order to, Buffer buffer = std::nullopt) const {
    return AnyWeights::create(qj_context_prepack, handle(), w.handle(), static_cast<qj_order>(to),
                              AnyWeights::address(buffer), buffer ? buffer->size() : 0);
  }
  template <Order to>
  Weights<to> prepack(const AnyWeights& w, Buffer buffer = std::nullopt) const {
    return Weights<to>(prepack(w, to, buffer));
  }
  AnyWeights quantize(const Format& format, Order order, const Shape& shape,
                      std::span<const float> values, Buffer buffer = std::nullopt) const {
    const qj_layout layout = shape.layout(order);
    return AnyWeights::create(qj_context_quantize, handle(), format.handle(), &layout,
                              values.data(), values.size(), AnyWeights::address(buffer),
                              buffer ? buffer->size() : 0);
  }

  // The host's own threads: see qj_matmul_prepare.
  std::uint64_t workspace_size(const Matmul& call) const {
    std::uint64_t size = 0;
    detail::check(qj_matmul_workspace_size(handle(), call.get(), &size));
    return size;
  }
  std::uint64_t share_count(const Matmul& call, std::uint64_t threads) const {
    std::uint64_t nth = 0;
    detail::check(qj_matmul_share_count(handle(), call.get(), threads, &nth));
    return nth;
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
  Info<qj_kernel_info> kernel(const Matmul& call) const {
    return detail::info<qj_kernel_info>(qj_matmul_get_kernel, handle_, call.get());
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
