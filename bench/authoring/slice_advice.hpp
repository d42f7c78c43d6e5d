#pragma once

#include <quantjit/authoring.hpp>

#include <cstddef>
#include <span>
#include <string>

namespace jitbench {

// A new line that suggests slices which give entry i the bits of entry sources[i]; empty if no
// simple ones do.
std::string advise_slices(const quantjit::Format& format, const quantjit::Field& field,
                          std::span<const std::size_t> sources);

}  // namespace jitbench
