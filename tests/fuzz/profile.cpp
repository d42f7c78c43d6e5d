// No profile may fail a call, or change a bit of an i8 result.
#include <quantjit/tuning.hpp>

#include "fuzzing.hpp"

using namespace quantjit;

namespace {

std::vector<float> product(const Context& context, std::uint64_t m) {
  static const AnyWeights weights =
      AnyWeights::random(Format::find("q4_0"), Order::panel, {83, 160}, 1);
  std::vector<float> y(m * weights.out());
  context.matmulWT(std::vector<float>(m * weights.in(), 1), weights, y, Activations::i8);
  return y;
}

}  // namespace

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Context defaults({.threads = 1});
  const Context tuned({.threads = 1, .profile = Profile::load(fuzzing::as_file(data, size))});
  if (tuned.info().tuned_values == 0) return 0;
  const std::uint64_t m = 1 + size % 20;
  fuzzing::require(product(tuned, m) == product(defaults, m), "a profile changed a result");
  return 0;
}

// Seeds must name this CPU, so the library writes one.
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  const char* path = std::getenv("QUANTJIT_FUZZ_PROFILE_SEED");
  if (path == nullptr) return 0;
  KnobValues values;
  for (const qj_knob_info& knob : knobs()) values.push_back({knob.name, knob.candidates[1]});
  const auto isa = static_cast<Isa>(Context().info().isa);
  Profile::record(path, {Format::find("q4_0"), Order::panel, isa, Activations::i8}, values);
  return 0;
}
