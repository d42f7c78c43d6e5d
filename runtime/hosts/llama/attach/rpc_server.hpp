// An RPC server loads no model: clients allocate plain buffers in it, and write weights to them.
#pragma once

#include "plugin.hpp"

namespace quantjit::llama {

// Follows those buffers, to report each client's weights, and what was served when it leaves.
void watch_clients(Plugin& shared);

}  // namespace quantjit::llama
