// Within the limits, a descriptor that loads must get a kernel that passes its cross-check and
// stays in its buffers.
#include <array>
#include <cstring>
#include <quantjit/authoring.hpp>

#include "fuzzing.hpp"
#include "support/guarded.hpp"

using namespace quantjit;

namespace {

void exercise(const Format& format, std::size_t choice) {
  const auto pick = [&](std::size_t count) {
    return std::exchange(choice, choice / count) % count;
  };
  const auto order = static_cast<Order>(1 + pick(3));
  const auto mode = static_cast<Activations>(pick(2));
  const auto side = pick(2) == 0 ? test::Against::start : test::Against::end;
  const std::uint64_t m = std::array{1, 1, 3, 8, 19}[pick(5)];
  const Shape shape = {1 + pick(20), (1 + pick(3)) * format.info().in_multiple};

  // Any bytes at all, as a damaged model has.
  std::vector<std::byte> bytes(format.packed_size(order, shape));
  for (std::byte& byte : bytes)
    byte = static_cast<std::byte>((choice = choice * 6364136223846793005 + 1) >> 56);
  const test::Guarded<std::byte> stored(bytes, side, false);
  const test::Guarded<float> x(std::vector<float>(m * shape.in, 1), side, false);
  const test::Guarded<float> y(std::vector<float>(m * shape.out), side, true);
  const AnyWeights weights(format, order, shape, stored.values());
  const Context context({.threads = 1});
  context.matmulWT(x.values(), weights, y.values(), mode);
  // Only a refusal for a limit has advice to give.
  const char* fallback = context.info().fallback;
  fuzzing::require(fallback == nullptr || std::strstr(fallback, "; use ") != nullptr, fallback);
  if (pick(4) == 0) Lowering(format, order, {Isa::avx512, mode, m});
  if (pick(4) == 0) AnyWeights::quantize(format, order, {1, shape.in}, x.values());
}

}  // namespace

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  fuzzing::allowing_refusal(
      [&] { exercise(Format::parse(text), std::hash<std::string_view>()(text)); });
  return 0;
}
