#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "formats/layout/matrix.hpp"

namespace qj {

// One matrix, or several experts back to back, and what keeps its bytes alive.
class Weights {
 public:
  // Throws if `bytes` is too short.
  Weights(FormatPtr format, const Geometry& geometry, std::uint64_t experts,
          std::span<const std::uint8_t> bytes, std::shared_ptr<const void> owner);

  // Has `fill` write each expert, into `buffer` or, if that is null, into new memory.
  using Fill = std::function<void(std::uint64_t expert, std::uint8_t* data)>;
  static Weights create(FormatPtr format, const Geometry& geometry, std::uint64_t experts,
                        std::span<std::uint8_t> buffer, const Fill& fill);

  // Throws if `size` bytes are more than these weights and their padding.
  void require_no_excess(std::uint64_t size) const;

  Weights rows(std::uint64_t first, std::uint64_t count) const;
  Weights expert(std::uint64_t index) const;
  Weights prepack(Order order, std::span<std::uint8_t> buffer) const;
  void dequantize(std::span<float> values) const;

  const FormatPtr& format() const { return format_; }
  // Throws if there are several experts.
  const Matrix& matrix() const;
  const Matrix& first_matrix() const { return matrix_; }
  std::uint64_t experts() const { return experts_; }
  std::span<const std::uint8_t> bytes() const;

 private:
  [[noreturn]] void reject_size(std::uint64_t size) const;

  FormatPtr format_;
  Matrix matrix_;
  std::uint64_t experts_;
  std::shared_ptr<const void> owner_;
};

std::uint64_t packed_size(const Geometry& geometry, std::uint64_t experts);

inline bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  const std::less<> before;
  return !a.empty() && !b.empty() && before(a.data(), b.data() + b.size()) &&
         before(b.data(), a.data() + a.size());
}

}  // namespace qj
