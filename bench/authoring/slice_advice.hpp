#pragma once

#include <quantjit/authoring.hpp>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace jitbench {

// Within a block, by bit of the code and then by entry.
using BitAddresses = std::vector<std::vector<int>>;
BitAddresses bit_addresses(const quantjit::Format& format, const quantjit::Field& field);

// A new line that suggests slices for these addresses; empty if no simple ones serve.
std::string advise_slices(const char* field_name, const BitAddresses& addresses);
// The same for slices which give entry i the bits of entry sources[i].
std::string advise_slices(const quantjit::Format& format, const quantjit::Field& field,
                          std::span<const std::size_t> sources);

}  // namespace jitbench
