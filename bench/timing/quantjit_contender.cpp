#include "timing/quantjit_contender.hpp"

#include <algorithm>
#include <new>

#include "timing/compare.hpp"

namespace jitbench {
namespace {

constexpr std::size_t kCacheLineSize = 64;
constexpr std::size_t kHugePageSize = 2 << 20;

std::size_t round_up(std::size_t size, std::size_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

}  // namespace

QuantjitContender::QuantjitContender(const Workload& workload, Context context, Order order,
                                     Activations mode)
    : context_(std::move(context)), y_(workload.m * workload.weights.out()) {
  const AnyWeights packed = workload.weights.prepack(order);
  const double first_use =
      seconds_taken([&] { kernel_ = context_.kernel(packed, workload.m, mode); });
  method_ = {.engine = "quantjit",
             .version = qj_version(),
             .order = name_of(order),
             .isa = qj_isa_name(kernel_.isa),
             .activations = name_of(mode),
             .kernel = kernel_.name,
             .weight_bytes = packed.bytes().size(),
             .copies = workload.copies(packed.bytes().size()),
             .first_use_ms = 1e3 * first_use};
  store_copies(packed);
  for (const AnyWeights& copy : copies_) calls_.emplace_back(workload.x, copy, y_, mode);
}

// All in one allocation, as a peer's are, so that small matrices lie in huge pages too.
void QuantjitContender::store_copies(const AnyWeights& packed) {
  const std::span<const std::byte> bytes = packed.bytes();
  const std::size_t stride = round_up(bytes.size(), kCacheLineSize);
  const std::size_t size = round_up(stride * method_.copies, kHugePageSize);
  memory_.reset(std::aligned_alloc(kHugePageSize, size));
  if (!memory_) throw std::bad_alloc();
  prefer_huge_pages(memory_.get(), size);

  const quantjit::Shape shape{.out = packed.out(), .in = packed.in()};
  for (std::size_t i = 0; i < method_.copies; ++i) {
    const std::span copy(static_cast<std::byte*>(memory_.get()) + i * stride, bytes.size());
    std::copy(bytes.begin(), bytes.end(), copy.begin());
    copies_.emplace_back(packed.format(), packed.order(), shape, copy);
  }
}

}  // namespace jitbench
