#include "io/random_operands.hpp"

#include <algorithm>
#include <random>

namespace jitbench {

std::vector<float> random_activations(std::uint64_t m, std::uint64_t k) {
  std::mt19937 engine;
  std::normal_distribution<float> gaussian;
  std::vector<float> x(m * k);
  for (float& value : x) value = gaussian(engine);
  return x;
}

// ggml's quantizer writes no 8-bit code of -128, and with VNNI ik_llama.cpp reads one as 128.
void make_readable_by_peers(std::span<std::byte> blocks) {
  std::ranges::replace(blocks, std::byte{0x80}, std::byte{0x81});
}

AnyWeights random_weights(const Format& format, const quantjit::Shape& shape, Order order) {
  const AnyWeights any = AnyWeights::random(format, Order::row_major, shape, /*seed=*/1);
  std::vector<std::byte> bytes(any.bytes().begin(), any.bytes().end());
  make_readable_by_peers(bytes);
  return AnyWeights(format, Order::row_major, shape, bytes).prepack(order);
}

}  // namespace jitbench
