// Moves the bits of a layer's arrays into the blocks of its format.
#pragma once

#include "runtime/files/checkpoint/layer.hpp"
#include "runtime/ops/weights.hpp"

namespace qj {

Weights import_layer(const Layer& layer, const FormatPtr& format, Order order,
                     const Weights::Filler& filler);

}  // namespace qj
