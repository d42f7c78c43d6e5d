// A part of <quantjit/quantjit.hpp>: formats and weights.
#pragma once

#include <quantjit/parts/basics.hpp>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <sstream>
#include <string_view>
#include <utility>
#include <vector>

namespace quantjit {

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
  static Format find_gguf_type(std::int64_t id) {
    return Format(detail::make(qj_format_destroy, qj_format_find_gguf_type, id));
  }
  static Format load(const std::filesystem::path& path) {
    return Format(detail::make(qj_format_destroy, qj_format_load, detail::path_text(path).c_str()));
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
    return detail::number<std::uint64_t>(qj_packed_size, handle(), &layout);
  }
  const qj_format* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<const qj_format> handle_;
};

// Memory for new weights. Without any, they own their bytes.
using Buffer = std::optional<std::span<std::byte>>;

template <Order order>
class Weights;

// See qj_quantize_options.
struct QuantizeOptions {
  // NOLINTNEXTLINE(readability-redundant-member-init): callers may then name only some members
  std::span<const float> importance{};
  bool favour_large = false;
};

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
                             std::span<const float> values, Buffer buffer = std::nullopt,
                             const QuantizeOptions& options = {}) {
    return quantize_on(nullptr, format, order, shape, values, buffer, options);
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
    if (stored.input_order != nullptr) {
      throw Error(QJ_ERROR_ARGUMENT,
                  "these bytes need their input_order(); keep that, and take the bytes of "
                  "with_input_order({})");
    }
    return {static_cast<const std::byte*>(stored.data), stored.size};
  }
  // See qj_weights_with_input_order.
  std::span<const std::uint32_t> input_order() const {
    const qj_weights_info stored = info();
    return {stored.input_order, stored.input_order != nullptr ? stored.in : 0};
  }
  AnyWeights with_input_order(std::span<const std::uint32_t> inputs) const {
    return create(qj_weights_with_input_order, handle(), inputs.data(), inputs.size());
  }

  float get(std::uint64_t o, std::uint64_t i) const {
    return detail::number<float>(qj_weights_get, handle(), o, i);
  }
  void dequantize(std::span<float> values) const {
    detail::check(qj_weights_dequantize(handle(), values.data(), values.size()));
  }
  std::vector<float> dequantize() const {
    std::vector<float> values(experts() * out() * in());
    dequantize(values);
    return values;
  }
  void look_up(std::span<const std::int32_t> rows, std::span<float> values) const {
    detail::check(
        qj_weights_look_up(handle(), rows.data(), rows.size(), values.data(), values.size()));
  }

  AnyWeights rows(std::uint64_t first, std::uint64_t count) const {
    return create(qj_weights_rows, handle(), first, count);
  }
  AnyWeights expert(std::uint64_t index) const {
    return create(qj_weights_expert, handle(), index);
  }
  AnyWeights prepack(Order to, Buffer buffer = std::nullopt) const {
    return prepack_on(nullptr, to, buffer);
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
  AnyWeights prepack_on(qj_context* context, Order to, Buffer buffer) const {
    return create(qj_context_prepack, context, handle(), static_cast<qj_order>(to), address(buffer),
                  buffer ? buffer->size() : 0);
  }
  static AnyWeights quantize_on(qj_context* context, const Format& format, Order order,
                                const Shape& shape, std::span<const float> values, Buffer buffer,
                                const QuantizeOptions& options) {
    const qj_layout layout = shape.layout(order);
    qj_quantize_options c_options = QJ_INIT(qj_quantize_options);
    c_options.importance = options.importance.data();
    c_options.importance_length = options.importance.size();
    c_options.favour_large = options.favour_large ? 1 : 0;
    return create(qj_context_quantize_with, context, format.handle(), &layout, values.data(),
                  values.size(), &c_options, address(buffer), buffer ? buffer->size() : 0);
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

}  // namespace quantjit
