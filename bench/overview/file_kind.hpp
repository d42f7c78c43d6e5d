#pragma once

#include "io/model.hpp"

namespace jitbench {

// Fails, saying what the file is and what takes it, unless it is a model that can run by itself.
void require_whole_model(const ModelSource& source);

}  // namespace jitbench
