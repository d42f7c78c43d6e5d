// llama.cpp measures and locks only the placeholders of foreign tensors. This adds their real
// bytes.
#pragma once

#include <span>

#include "abi/structs.hpp"

namespace quantjit::llama {

// A rehearsed load is measured after its file is closed, so the sizes are kept.
void note_size_in_file(std::string_view tensor, std::uint64_t weights, std::uint64_t bytes);
// As in the last file that had such a tensor.
std::size_t size_in_file(const Tensor& tensor);

// These follow this thread's load. Once the host locks any memory, all that is noted is locked,
// until it is unmapped.
void note_resident(std::span<const std::byte> bytes);
void note_host_locks();
void forget_residents();

}  // namespace quantjit::llama
