// Defines a format in a string, quantizes to it and multiplies.
#include <iostream>
#include <quantjit/quantjit.hpp>

constexpr const char* kDescriptor = R"toml(
version = 1
name = "three_bits"
block_weights = 32
block_bytes = 14
value = "scale * (code - 4)"

[field]
scale = { type = "f16", bits = [{ byte = 0, width = 16 }] }
code = { bits = [{ byte = 2, width = 3, repeat = [[32, 3]] }] }
)toml";

int main() {
  using namespace quantjit;
  std::vector<float> values(2 * 64);
  for (int i = 0; i < 2 * 64; ++i) values[i] = (i % 8 - 4) * (i < 64 ? 0.5F : 2.0F);
  const auto w =
      AnyWeights::quantize(Format::parse(kDescriptor), Order::panel, {.out = 2, .in = 64}, values);

  const std::vector<float> x(64, 1.0F);
  std::vector<float> y(2);
  Context().matmulWT(x, w, y);
  std::cout << y[0] << ' ' << y[1] << '\n';  // -16 -64
}
