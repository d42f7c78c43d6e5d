#include "models/tensor_writer.hpp"

#include "io/terminal.hpp"
#include "runtime/files/mapped_file.hpp"
#include "runtime/system/held_signals.hpp"

namespace jitbench {
namespace {

constexpr std::uint64_t kPieceWeights = 1 << 18;
constexpr std::size_t kCopiedBytes = 1 << 20;
// Reading a page maps its neighbours again, up to this far.
constexpr std::size_t kFaultReach = 2 << 20;

// Bytes [first, last) of a tensor in the model's mapping, and those just before.
std::span<const std::uint8_t> pages_of(const qj_tensor_info& tensor, std::size_t first,
                                       std::size_t last) {
  const auto* bytes = static_cast<const std::uint8_t*>(tensor.data);
  return {bytes + first - std::min(first, kFaultReach), bytes + last};
}

std::vector<std::byte> quantized_rows(const Conversion& tensor, const Format& format,
                                      const AnyWeights& rows, std::uint64_t expert,
                                      std::uint64_t first_row) {
  const quantjit::Shape shape = {rows.out(), rows.in()};
  std::vector<std::byte> bytes(format.packed_size(Order::row_major, shape));
  const std::span importance = tensor.importance.empty()
                                   ? tensor.importance
                                   : tensor.importance.subspan(expert * shape.in, shape.in);
  try {
    AnyWeights::quantize(format, Order::row_major, shape, rows.dequantize(), bytes,
                         {.importance = importance, .favour_large = importance.empty()});
  } catch (const quantjit::Error& error) {
    fail("cannot quantize {}, counting from its row {}: {}", printable(tensor.source.name),
         expert * tensor.source.out + first_row, error.what());
  }
  return bytes;
}

}  // namespace

void TensorWriter::write(const Conversion& tensor, std::size_t padding) {
  if (!tensor.format) {
    copy(tensor, {static_cast<const std::byte*>(tensor.source.data), tensor.bytes});
  } else if (const AnyWeights weights = model_.weights(blocks_name(tensor.source));
             tensor.is_quantized_anew) {
    quantize(tensor, weights, *tensor.format);
  } else {
    copy(tensor, weights.bytes());
  }
  pieces_.push_back({std::async(std::launch::deferred, [=] { return Bytes(padding); })});
}

void TensorWriter::copy(const Conversion& tensor, std::span<const std::byte> bytes) {
  finish();
  for (std::size_t first = 0; first < bytes.size(); first += kCopiedBytes) {
    const std::size_t size = std::min(kCopiedBytes, bytes.size() - first);
    out_.write(bytes.subspan(first, size));
    qj::release_mapped_pages(pages_of(tensor.source, first, first + size));
  }
}

void TensorWriter::quantize(const Conversion& tensor, const AnyWeights& weights,
                            const Format& format) {
  const std::uint64_t out = weights.out();
  const std::uint64_t piece_rows =
      std::max<std::uint64_t>(kPieceWeights / std::max<std::uint64_t>(weights.in(), 1), 1);
  const std::uint64_t row_bytes = weights.format().packed_size(Order::row_major, {1, weights.in()});
  for (std::uint64_t expert = 0; expert < weights.experts(); ++expert) {
    for (std::uint64_t first = 0; first < out; first += piece_rows) {
      while (pieces_.size() >= threads_) write_oldest();
      const AnyWeights rows = weights.expert(expert).rows(first, std::min(piece_rows, out - first));
      const std::uint64_t offset = (expert * out + first) * row_bytes;
      const qj::HeldSignals held;
      pieces_.push_back({std::async(threads_ > 1 ? std::launch::async : std::launch::deferred,
                                    quantized_rows, std::cref(tensor), format, rows, expert, first),
                         pages_of(tensor.source, offset, offset + rows.out() * row_bytes)});
    }
  }
}

void TensorWriter::write_oldest() {
  out_.write(pieces_.front().bytes.get());
  qj::release_mapped_pages(pieces_.front().source);
  pieces_.pop_front();
}

void TensorWriter::finish() {
  while (!pieces_.empty()) write_oldest();
}

}  // namespace jitbench
