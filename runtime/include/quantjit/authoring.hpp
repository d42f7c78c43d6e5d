// The C++20 face of authoring.h.
#pragma once

#include <quantjit/authoring.h>

#include <quantjit/quantjit.hpp>

namespace quantjit {

class Field {
 public:
  Field(Format format, std::uint64_t index) : format_(std::move(format)), index_(index) {}

  static std::vector<Field> all_of(const Format& format) {
    std::vector<Field> fields;
    const std::uint64_t count = qj_format_field_count(format.handle());
    fields.reserve(count);
    for (std::uint64_t index = 0; index < count; ++index) fields.emplace_back(format, index);
    return fields;
  }

  std::uint64_t index() const { return index_; }
  Info<qj_field_info> info() const {
    return {detail::query<qj_field_info>(qj_field_get_info, format_.handle(), index_),
            format_.info().owner};
  }
  qj_field_place locate(std::uint64_t i) const {
    return detail::query<qj_field_place>(qj_field_locate, format_.handle(), index_, i);
  }
  float decode(std::uint32_t code, std::uint64_t column = 0) const {
    return detail::number<float>(qj_field_decode, format_.handle(), index_, code, column);
  }

  // `bytes` is one block, or the row header for a field of that scope.
  std::vector<std::uint32_t> unpack(std::span<const std::byte> bytes) const {
    std::vector<std::uint32_t> codes(info().entries);
    detail::check(qj_field_unpack(format_.handle(), index_, bytes.data(), bytes.size(),
                                  codes.data(), codes.size()));
    return codes;
  }
  void pack(std::span<const std::uint32_t> codes, std::span<std::byte> bytes) const {
    detail::check(qj_field_pack(format_.handle(), index_, codes.data(), codes.size(), bytes.data(),
                                bytes.size()));
  }

 private:
  Format format_;
  std::uint64_t index_;
};

inline void undo_transform(const Format& format, std::span<float> values) {
  detail::check(qj_format_undo_transform(format.handle(), values.data(), values.size()));
}

struct LoweringOptions {
  Isa isa = Isa::best;
  Activations activations = Activations::f32;
  std::uint64_t m = 1;
};

class Lowering {
 public:
  Lowering(const Format& format, Order order, const LoweringOptions& options = {}) {
    qj_lowering_options c_options = QJ_INIT(qj_lowering_options);
    c_options.order = static_cast<qj_order>(order);
    c_options.isa = static_cast<qj_isa>(options.isa);
    c_options.activations = static_cast<qj_activations>(options.activations);
    c_options.m = options.m;
    handle_ = detail::make(qj_lowering_destroy, qj_lowering_create, format.handle(), &c_options);
  }

  Info<qj_lowering_info> info() const {
    return detail::info<qj_lowering_info>(qj_lowering_get_info, handle_);
  }
  std::vector<Info<qj_function_info>> functions() const {
    std::vector<Info<qj_function_info>> functions(info().functions);
    for (std::size_t i = 0; i < functions.size(); ++i) {
      functions[i] = detail::info<qj_function_info>(qj_lowering_get_function_info, handle_, i);
    }
    return functions;
  }
  std::string general_steps(const Field& field) const {
    return detail::make(qj_string_destroy, qj_lowering_general_steps, handle(), field.index())
        .get();
  }
  const qj_lowering* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<const qj_lowering> handle_;
};

struct CrossCheckOptions {
  Activations activations = Activations::f32;
  std::uint64_t m = 1;
};

namespace detail {

inline double cross_check(const Context& context, qj_cross_check_options c_options,
                          const CrossCheckOptions& options) {
  c_options.struct_size = sizeof c_options;
  c_options.activations = static_cast<qj_activations>(options.activations);
  c_options.m = options.m;
  return number<double>(qj_cross_check, context.handle(), &c_options);
}

}  // namespace detail

// Both return the worst relative error, and throw if the product is wrong.
inline double cross_check(const Context& context, const AnyWeights& weights,
                          const CrossCheckOptions& options = {}) {
  qj_cross_check_options operands{};
  operands.weights = weights.handle();
  return detail::cross_check(context, operands, options);
}
inline double cross_check(const Context& context, const Format& format, const Shape& shape,
                          const CrossCheckOptions& options = {}) {
  qj_cross_check_options operands{};
  operands.format = format.handle();
  operands.out = shape.out;
  operands.in = shape.in;
  return detail::cross_check(context, operands, options);
}

}  // namespace quantjit
