#pragma once

#include <cstddef>
#include <span>

namespace quantjit::llama {

// If `bytes` lie in a mapped, read-only file, lets the process shed their pages. They stay
// readable.
void release_if_mapped(std::span<const std::byte> bytes);

}  // namespace quantjit::llama
