#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "formats/layout/matrix.hpp"
#include "formats/range.hpp"
#include "runtime/ops/regions.hpp"

namespace qj {

// One matrix, or several experts back to back, and what keeps its bytes alive.
class Weights {
 public:
  // Throws if `bytes` is too short.
  Weights(FormatPtr format, const Geometry& geometry, std::uint64_t experts,
          std::span<const std::uint8_t> bytes, std::shared_ptr<const void> owner);

  // Who writes new weights. By default, the calling thread.
  struct Filler {
    using Visit = std::function<void(std::uint64_t expert, Range rows)>;
    // Visits all rows once, in runs that start at multiples of 16.
    std::function<void(std::uint64_t experts, const Geometry& geometry, const Visit& visit)> spread;
    std::uint64_t nodes = 1;

    void operator()(std::uint64_t experts, const Geometry& geometry, const Visit& visit) const;
  };

  // Has `fill` write rows of an expert, into `buffer` or, if that is null, into new memory.
  using Fill = std::function<void(std::uint64_t expert, Range rows, std::uint8_t* data)>;
  static Weights create(FormatPtr format, const Geometry& geometry, std::uint64_t experts,
                        std::span<std::uint8_t> buffer, const Filler& filler, const Fill& fill);

  // Throws if `size` bytes are more than these weights and their padding.
  void require_no_excess(std::uint64_t size) const;

  Weights rows(std::uint64_t first, std::uint64_t count) const;
  // An empty list means the natural order. Throws unless it has each input once.
  Weights with_input_order(std::span<const std::uint32_t> inputs) const;
  Weights expert(std::uint64_t index) const;
  Weights prepack(Order order, std::span<std::uint8_t> buffer, const Filler& filler) const;
  float get(std::uint64_t row, std::uint64_t input) const;
  void dequantize(std::span<float> values) const;
  void look_up(std::span<const std::int32_t> rows, std::span<float> values) const;

  const FormatPtr& format() const { return format_; }
  // Throws if there are several experts.
  const Matrix& matrix() const;
  const Matrix& first_matrix() const { return matrix_; }
  Matrix matrix_of(std::uint64_t expert) const;
  std::uint64_t experts() const { return experts_; }
  std::span<const std::uint8_t> bytes() const;
  // With the bytes that they are read from.
  bool overlaps(const Region& region) const;

 private:
  [[noreturn]] void reject_size(std::uint64_t size) const;
  void require_room(std::span<float> values, std::uint64_t rows) const;
  template <class Rows>
  void decode(const Matrix& matrix, const Rows& rows, float* values) const;

  FormatPtr format_;
  Matrix matrix_;
  std::uint64_t experts_;
  std::shared_ptr<const void> owner_;
  std::shared_ptr<const InputOrder> input_order_;
};

std::uint64_t packed_size(const Geometry& geometry, std::uint64_t experts);

}  // namespace qj
