#pragma once

#include <quantjit/quantjit.h>

namespace jitbench {

// Whether engines expect a tensor in its own type, or a model suffers much from rounding it.
bool stays_as_it_is(const qj_tensor_info& tensor);

}  // namespace jitbench
