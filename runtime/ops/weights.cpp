#include "runtime/ops/weights.hpp"

#include "formats/arithmetic.hpp"
#include "formats/layout/repack.hpp"
#include "formats/reference/interpreter.hpp"
#include "runtime/system/buffer.hpp"

namespace qj {

std::uint64_t packed_size(const Geometry& geometry, std::uint64_t experts) {
  checked_size(geometry.rows * geometry.in, experts);
  return checked_size(experts - 1, geometry.padded_size, geometry.size);
}

Weights::Weights(FormatPtr format, const Geometry& geometry, std::uint64_t experts,
                 std::span<const std::uint8_t> bytes, std::shared_ptr<const void> owner)
    : format_(std::move(format)),
      matrix_(geometry, bytes.data()),
      experts_(experts),
      owner_(std::move(owner)) {
  if (bytes.size() < packed_size(geometry, experts)) reject_size(bytes.size());
}

void Weights::require_no_excess(std::uint64_t size) const {
  if (size > experts_ * matrix_.stored.padded_size) reject_size(size);
}

void Weights::reject_size(std::uint64_t size) const {
  const Geometry& stored = matrix_.stored;
  fail(Fault::argument,
       "{}{} weights of [out, in] = [{}, {}] in {} order need {} bytes, but the buffer has {}; "
       "check the format, the shape and the order, and pass only their bytes",
       experts_ > 1 ? fmt::format("{} experts of ", experts_) : "", format_->name, stored.rows,
       stored.in, order_name(stored.order), packed_size(stored, experts_), size);
}

Weights Weights::create(FormatPtr format, const Geometry& geometry, std::uint64_t experts,
                        std::span<std::uint8_t> buffer, const Fill& fill) {
  std::shared_ptr<std::uint8_t> owned;
  if (buffer.data() == nullptr) {
    const std::uint64_t size = packed_size(geometry, experts);
    owned = allocate_buffer(size);
    buffer = {owned.get(), size};
  }
  Weights weights(std::move(format), geometry, experts, buffer, owned);
  for (std::uint64_t expert = 0; expert < experts && geometry.size != 0; ++expert) {
    fill(expert, buffer.data() + expert * geometry.padded_size);
  }
  return weights;
}

const Matrix& Weights::matrix() const {
  if (experts_ != 1)
    fail(Fault::argument, "these weights hold {} experts; select one first", experts_);
  return matrix_;
}

std::span<const std::uint8_t> Weights::bytes() const {
  return {matrix_.data, packed_size(matrix_.stored, experts_)};
}

Weights Weights::rows(std::uint64_t first, std::uint64_t count) const {
  if (first > matrix_.rows || count > matrix_.rows - first) {
    fail(Fault::argument, "{} rows from row {} do not fit in weights with {} rows", count, first,
         matrix_.rows);
  }
  Weights view = *this;
  view.matrix_.first_row += first;
  view.matrix_.rows = count;
  return view;
}

Weights Weights::expert(std::uint64_t index) const {
  if (index >= experts_) {
    fail(Fault::argument, "there is no expert {}; choose from 0 to {}", index, experts_ - 1);
  }
  Weights view = *this;
  view.matrix_.data += index * matrix_.stored.padded_size;
  view.experts_ = 1;
  return view;
}

Weights Weights::prepack(Order order, std::span<std::uint8_t> buffer) const {
  const Geometry target(*format_, order, matrix_.rows, matrix_.stored.in);
  const auto written =
      buffer.first(std::min<std::uint64_t>(buffer.size(), packed_size(target, experts_)));
  if (overlap(std::as_bytes(written), std::as_bytes(bytes()))) {
    fail(Fault::argument, "prepacking cannot work in place; pass a buffer apart from the source");
  }
  return create(format_, target, experts_, buffer, [&](std::uint64_t index, std::uint8_t* data) {
    repack(expert(index).matrix_, target, data);
  });
}

void Weights::dequantize(std::span<float> values) const {
  const std::uint64_t in = matrix_.stored.in;
  const std::uint64_t needed = experts_ * matrix_.rows * in;
  if (values.size() < needed) {
    fail(Fault::argument, "these weights have {} values, but the buffer holds {}", needed,
         values.size());
  }
  for (std::uint64_t index = 0; index < experts_ && needed != 0; ++index) {
    Interpreter interpreter(expert(index).matrix_);
    for (std::uint64_t row = 0; row < matrix_.rows; ++row) {
      interpreter.dequantize_row(row, &values[(index * matrix_.rows + row) * in]);
    }
  }
}

}  // namespace qj
