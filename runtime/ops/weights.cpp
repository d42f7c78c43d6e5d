#include "runtime/ops/weights.hpp"

#include <array>
#include <memory_resource>

#include <ranges>

#include "formats/arithmetic.hpp"
#include "formats/layout/repack.hpp"
#include "formats/reference/interpreter.hpp"
#include "runtime/ops/operation.hpp"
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

void Weights::Filler::operator()(std::uint64_t experts, const Geometry& geometry,
                                 const Visit& visit) const {
  if (geometry.size == 0) return;
  if (spread) return spread(experts, geometry, visit);
  for (std::uint64_t expert = 0; expert < experts; ++expert)
    visit(expert, {0, static_cast<std::int64_t>(geometry.rows)});
}

Weights Weights::create(FormatPtr format, const Geometry& geometry, std::uint64_t experts,
                        std::span<std::uint8_t> buffer, const Filler& filler, const Fill& fill) {
  std::shared_ptr<std::uint8_t> owned;
  if (buffer.data() == nullptr) {
    const std::uint64_t size = packed_size(geometry, experts);
    owned = filler.nodes > 1 ? allocate_buffer(size, geometry.size / filler.nodes)
                             : allocate_buffer(size);
    buffer = {owned.get(), size};
  }
  Weights weights(std::move(format), geometry, experts, buffer, owned);
  filler(experts, geometry, [&](std::uint64_t expert, Range rows) {
    fill(expert, rows, buffer.data() + expert * geometry.padded_size);
  });
  return weights;
}

Matrix Weights::matrix_of(std::uint64_t expert) const {
  Matrix matrix = matrix_;
  matrix.data += expert * matrix_.stored.padded_size;
  return matrix;
}

bool Weights::overlaps(const Region& region) const {
  const Geometry& stored = matrix_.stored;
  if (!overlap(Region(matrix_.data, experts_, stored.size, stored.padded_size), region))
    return false;
  if (stored.order != Order::row_major) return true;
  // Rows may be a range or columns of a larger array, whose other parts are free to be written.
  const std::uint64_t row_bytes = stored.size - (stored.rows - 1) * stored.stride;
  for (std::uint64_t expert = 0; expert < experts_; ++expert) {
    const std::uint8_t* first = matrix_of(expert).data + stored.header_offset(matrix_.first_row);
    if (overlap(Region(first, matrix_.rows, row_bytes, stored.stride), region)) return true;
  }
  return false;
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

Weights Weights::with_input_order(std::span<const std::uint32_t> inputs) const {
  std::vector<bool> seen(inputs.size());
  std::uint64_t hash = 0;
  for (const std::uint32_t input : inputs) {
    if (inputs.size() != matrix_.stored.in || input >= seen.size() || seen[input])
      fail(Fault::argument, "an order of inputs holds each number below in = {} once",
           matrix_.stored.in);
    seen[input] = true;
    hash = signature_of(hash, input);
  }
  Weights view = *this;
  view.input_order_ =
      inputs.empty()
          ? nullptr
          : std::make_shared<InputOrder>(InputOrder{{inputs.begin(), inputs.end()}, hash});
  view.matrix_.input_order = view.input_order_.get();
  return view;
}

Weights Weights::expert(std::uint64_t index) const {
  if (index >= experts_) {
    fail(Fault::argument, "there is no expert {}; choose from 0 to {}", index, experts_ - 1);
  }
  Weights view = *this;
  view.matrix_ = matrix_of(index);
  view.experts_ = 1;
  return view;
}

Weights Weights::prepack(Order order, std::span<std::uint8_t> buffer, const Filler& filler) const {
  const Geometry target(*format_, order, matrix_.rows, matrix_.stored.in);
  const auto written =
      buffer.first(std::min<std::uint64_t>(buffer.size(), packed_size(target, experts_)));
  if (overlap(written, bytes())) {
    fail(Fault::argument, "prepacking cannot work in place; pass a buffer apart from the source");
  }
  Weights packed = create(format_, target, experts_, buffer, filler,
                          [&](std::uint64_t index, Range rows, std::uint8_t* data) {
                            repack(matrix_of(index), target, rows, data);
                          });
  packed.input_order_ = input_order_;
  packed.matrix_.input_order = input_order_.get();
  return packed;
}

float Weights::get(std::uint64_t row, std::uint64_t input) const {
  if (row >= matrix().rows || input >= matrix_.stored.in) {
    fail(Fault::argument, "element ({}, {}) lies outside [out, in] = [{}, {}]", row, input,
         matrix_.rows, matrix_.stored.in);
  }
  if (input_order_)
    input = std::ranges::find(input_order_->inputs, input) - input_order_->inputs.begin();
  return Interpreter(matrix_).get(row, input);
}

void Weights::require_room(std::span<float> values, std::uint64_t rows) const {
  const std::uint64_t needed = checked_size(rows, matrix_.stored.in);
  if (values.size() < needed)
    fail(Fault::argument, "{} values are asked for, but the buffer holds {}", needed,
         values.size());
  if (overlaps(values.first(needed))) {
    fail(Fault::argument,
         "dequantizing cannot work in place; pass a buffer apart from the weights");
  }
}

template <class Rows>
void Weights::decode(const Matrix& matrix, const Rows& rows, float* values) const {
  if (matrix.stored.in == 0 || std::ranges::empty(rows)) return;
  // It is enough for most formats, so that looking up a token allocates nothing.
  std::array<std::byte, 32 << 10> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::vector<float> stored(input_order_ ? matrix.stored.in : 0, &memory);
  Interpreter interpreter(matrix, Activations::f32, &memory);
  for (const std::uint64_t row : rows) {
    interpreter.dequantize_row(row, input_order_ ? stored.data() : values);
    for (std::size_t j = 0; j < stored.size(); ++j) values[input_order_->inputs[j]] = stored[j];
    values += matrix.stored.in;
  }
}

void Weights::dequantize(std::span<float> values) const {
  require_room(values, experts_ * matrix_.rows);
  const std::uint64_t each = matrix_.rows * matrix_.stored.in;
  for (std::uint64_t index = 0; index < experts_ && each != 0; ++index)
    decode(matrix_of(index), std::views::iota(std::uint64_t{0}, matrix_.rows),
           &values[index * each]);
}

void Weights::look_up(std::span<const std::int32_t> rows, std::span<float> values) const {
  require_room(values, rows.size());
  if (overlap(rows, values.first(rows.size() * matrix_.stored.in)))
    fail(Fault::argument, "the row numbers and the values overlap; give each a buffer of its own");
  for (const std::int32_t row : rows) {
    if (row < 0 || row >= matrix_.rows)
      fail(Fault::argument, "there is no row {} in weights with {} rows", row, matrix_.rows);
  }
  decode(matrix(), rows, values.data());
}

}  // namespace qj
