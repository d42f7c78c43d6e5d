#pragma once

#include "abi/host.hpp"

namespace quantjit::llama {

// From then on, every other device that the dlopen handle `library` knows refuses operations on
// foreign tensors. llama.cpp then neither places them there nor sends them there for a batch.
void keep_foreign_tensors_on_cpu(const Host& host, void* library);

// From then on, the scheduler's RPC clients tell their servers of no placeholder.
void hide_placeholders_from_servers(const Host& host, void* scheduler);

}  // namespace quantjit::llama
