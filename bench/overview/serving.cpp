#include "overview/serving.hpp"

#include <cstdlib>
#include "runtime/system/environment.hpp"

namespace jitbench {
namespace {

// As of llama.cpp f5e6915.
constexpr std::int64_t kGgmlTypeCount = 44;
constexpr std::uint64_t kRepackedRows = 8;
// Of a matrix of 16-bit floats that the plug-in takes.
constexpr std::uint64_t kFewestFloatRows = 256;

bool ggml_repacks(const AnyWeights& weights) {
  const std::string name = weights.format().name();
  return weights.out() % kRepackedRows == 0 &&
         (name == "q4_0" || name == "q4_k" || name == "iq4_nl" || name == "mxfp4" ||
          (name == "q2_k" && qj_isa_available(QJ_ISA_AVX512) != 0));
}

}  // namespace

Serving serving_in_llama(const AnyWeights& weights, std::int64_t gguf_type) {
  const Format format = weights.format();
  Serving serving;
  for (const Activations mode : kAllModes) {
    if (qj::equal_ignoring_case(name_of(mode), qj::environment_variable("QUANTJIT_ACT")))
      serving.mode = mode;
  }
  const bool is_foreign = gguf_type >= kGgmlTypeCount || gguf_type != format.info().gguf_type;
  const std::string budget = qj::environment_variable("QUANTJIT_PREPACK");
  const bool is_copied = budget.empty() ? is_foreign || ggml_repacks(weights) : budget != "0";
  if (!is_copied) serving.order = Order::row_major;

  if (format.name() == "f32") return kLeftToHost;
  const bool wants_speed =
      serving.mode == Activations::i8 || serving.mode == Activations::automatic;
  if (wants_speed && (format.name() == "f16" || format.name() == "bf16")) {
    if (weights.out() < kFewestFloatRows) return kLeftToHost;
    serving.generates = is_copied;
    if (format.name() == "bf16" && serving.mode == Activations::i8)
      serving.mode = Activations::bf16;
  }
  return serving;
}

}  // namespace jitbench
