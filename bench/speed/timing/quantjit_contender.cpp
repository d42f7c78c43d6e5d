#include "speed/timing/quantjit_contender.hpp"

#include "speed/timing/compare.hpp"

namespace jitbench {

QuantjitContender::QuantjitContender(const Workload& workload, Context context, Order order,
                                     Activations mode, const char* engine)
    : context_(std::move(context)), y_(workload.m * workload.weights.out()) {
  const AnyWeights packed = workload.weights.prepack(order);
  const double first_use =
      seconds_per_call([&] { kernel_ = context_.kernel(packed, workload.m, mode); });
  method_ = {.engine = engine,
             .version = qj_version(),
             .order = name_of(order),
             .isa = qj_isa_name(kernel_.isa),
             .activations = name_of(mode),
             .kernel = kernel_.name,
             .weight_bytes = packed.bytes().size(),
             .copies = workload.copies(packed.bytes().size()),
             .first_use_ms = 1e3 * first_use,
             .served = static_cast<Activations>(kernel_.activations)};
  copies_.emplace(packed, method_.copies);
  for (const AnyWeights& copy : copies_->all()) calls_.emplace_back(workload.x, copy, y_, mode);
}

}  // namespace jitbench
