#include "authoring/reading.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace jitbench {
namespace {

std::vector<float> transposed(const std::vector<float>& values, std::size_t rows) {
  const std::size_t columns = values.size() / rows;
  std::vector<float> result(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    result[i % columns * rows + i / columns] = values[i];
  }
  return result;
}

std::string advice(const Reading& given, const Reading& found, bool is_transposed) {
  std::vector<std::string> changes;
  if (is_transposed) {
    changes.push_back(fmt::format(
        "dimensions swapped: the expected values are the transpose of W. Blocks run along K, so "
        "save them with the shape (N, K) = ({}, {})",
        found.shape.out, found.shape.in));
  } else if (found.shape.out != given.shape.out) {
    changes.push_back(fmt::format("dimensions swapped: the values match with --n {} --k {}",
                                  found.shape.out, found.shape.in));
  }
  if (found.order != given.order) {
    changes.push_back(
        fmt::format("block order: the values match with --order {}", name_of(found.order)));
  }
  return fmt::to_string(fmt::join(changes, "; and "));
}

}  // namespace

std::string Reading::problem() const {
  const qj_format_info info = format.info();
  if (shape.in % info.in_multiple != 0) {
    return fmt::format("K = {} ends inside a block: {} needs a multiple of {}; check --n and --k",
                       shape.in, info.name, info.in_multiple);
  }
  const std::uint64_t size = format.packed_size(order, shape);
  if (size == blocks.size()) return {};
  return fmt::format(
      "the blocks have {} bytes, but {} x {} weights in {} order take {}; check block_weights, "
      "block_bytes and row_header_bytes, and --n and --k",
      blocks.size(), shape.out, shape.in, name_of(order), size);
}

std::string diagnose_reading(const Reading& given, const Reference& reference) {
  // The given order comes first, so that no more is blamed than must be.
  std::vector<Order> orders{given.order};
  std::ranges::remove_copy(kAllOrders, std::back_inserter(orders), given.order);
  for (const quantjit::Shape& shape : {given.shape, {given.shape.in, given.shape.out}}) {
    const Reference transpose =
        Reference::for_format(given.format, transposed(reference.values(), shape.in));
    for (const Order order : orders) {
      const Reading other{given.format, given.blocks, order, shape};
      if (!other.problem().empty()) continue;
      const std::vector<float> decoded = other.weights().dequantize();
      if (reference.matches(decoded)) return advice(given, other, /*is_transposed=*/false);
      if (transpose.matches(decoded)) return advice(given, other, /*is_transposed=*/true);
    }
  }
  return {};
}

}  // namespace jitbench
