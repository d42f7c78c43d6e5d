#include "overview/serving.hpp"

#include "runtime/system/environment.hpp"

namespace jitbench {
namespace {

// Of a matrix of 16-bit floats that the plug-in takes.
constexpr std::uint64_t kFewestFloatRows = 256;

}  // namespace

Serving serving_in_llama(const AnyWeights& weights) {
  const Format format = weights.format();
  Serving serving;
  for (const Activations mode : kAllModes) {
    if (qj::equal_ignoring_case(name_of(mode), qj::environment_variable("QUANTJIT_ACT")))
      serving.mode = mode;
  }
  const std::string budget = qj::environment_variable("QUANTJIT_PREPACK");
  if (budget == "0") serving.order = Order::row_major;

  if (format.name() == "f32") return kLeftToHost;
  const bool wants_speed =
      serving.mode == Activations::i8 || serving.mode == Activations::automatic;
  if (wants_speed && (format.name() == "f16" || format.name() == "bf16")) {
    if (weights.out() < kFewestFloatRows) return kLeftToHost;
    if (budget.empty() || budget == "early") serving.order = Order::row_major;
    serving.generates = serving.order == Order::panel;
    if (format.name() == "bf16" && serving.mode == Activations::i8)
      serving.mode = Activations::bf16;
  }
  return serving;
}

}  // namespace jitbench
