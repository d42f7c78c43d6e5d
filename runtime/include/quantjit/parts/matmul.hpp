// A part of <quantjit/quantjit.hpp>: the arguments of a product.
#pragma once

#include <quantjit/parts/weights.hpp>

#include <algorithm>
#include <concepts>
#include <type_traits>

namespace quantjit {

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
  std::uint64_t summed = 0;
  std::span<const float> factors = {};
  float limit = 0;
  float shift = 0;
  float slope = 0;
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
      : Matmul(
            detail::count_rows(x.size(), w, y.size() * std::max<std::uint64_t>(options.summed, 1),
                               options.chosen),
            x, 0, w, y, 0, options) {}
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
    call_.summed = options.summed;
    call_.factors = options.factors.empty() ? nullptr : options.factors.data();
    call_.factors_length = options.factors.size();
    call_.limit = options.limit;
    call_.shift = options.shift;
    call_.slope = options.slope;
  }

  const qj_matmul* get() const { return &call_; }

 private:
  AnyWeights weights_;
  std::optional<AnyWeights> gate_;
  qj_matmul call_;
};

}  // namespace quantjit
