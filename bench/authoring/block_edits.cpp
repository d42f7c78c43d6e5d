#include "authoring/block_edits.hpp"

#include <algorithm>
#include <set>

namespace jitbench {

std::vector<float> stored_values(const AnyWeights& weights) {
  std::vector<float> values = weights.dequantize();
  quantjit::undo_transform(weights.format(), values);
  return values;
}

std::vector<float> values_after(const AnyWeights& row_major, const BlockEdit& edit) {
  const std::span<const std::byte> original = row_major.bytes();
  std::vector<std::byte> bytes(original.begin(), original.end());
  for (const std::span<const std::byte> block : blocks_of(row_major)) {
    edit(std::span(bytes).subspan(block.data() - original.data(), block.size()));
  }
  return stored_values(
      {row_major.format(), Order::row_major, {row_major.out(), row_major.in()}, bytes});
}

std::vector<std::span<const std::byte>> blocks_of(const AnyWeights& row_major) {
  const qj_format_info sizes = row_major.format().info();
  const std::span<const std::byte> bytes = row_major.bytes();
  const std::size_t row_bytes = bytes.size() / row_major.out();
  std::vector<std::span<const std::byte>> blocks;
  for (std::size_t row = 0; row < bytes.size(); row += row_bytes) {
    for (std::size_t at = sizes.row_header_bytes; at < row_bytes; at += sizes.block_bytes) {
      blocks.push_back(bytes.subspan(row + at, sizes.block_bytes));
    }
  }
  return blocks;
}

AnyWeights first_weights(const AnyWeights& row_major) {
  constexpr std::uint64_t kSampleWeights = 1 << 14;
  const Format format = row_major.format();
  const std::uint64_t multiple = format.info().in_multiple;
  const quantjit::Shape shape{
      .out = std::clamp<std::uint64_t>(kSampleWeights / row_major.in(), 1, row_major.out()),
      .in = std::min(row_major.in(), kSampleWeights / multiple * multiple)};
  return {format, Order::row_major, shape,
          row_major.bytes().first(format.packed_size(Order::row_major, shape))};
}

bool has_separate_entries(const Format& format, const quantjit::Field& field) {
  std::set<std::uint32_t> first_bits;
  for (std::uint64_t i = 0; i < format.info().block_weights; ++i) {
    first_bits.insert(field.locate(i).bits[0]);
  }
  const qj_field_info info = field.info();
  return info.scope == QJ_SCOPE_BLOCK && first_bits.size() == info.entries;
}

}  // namespace jitbench
