// Some weights are more than their blocks: the file keeps a factor or a rotation elsewhere.
#pragma once

#include <string>
#include <string_view>

#include "runtime/files/gguf/header.hpp"

namespace qj {

// After a tensor's name, it asks for the blocks as they are.
inline constexpr std::string_view kStoredSuffix = ":stored";

// The name of the tensor that would scale this one; empty if none could.
std::string scale_name_of(const std::string& name);

// What a product with the blocks alone would lack, and what to do; empty if nothing. `scale` is the
// tensor of that name, or null.
std::string describe_missing_steps(const GgufRecord& record, const GgufRecord* scale,
                                   const GgufRotation& rotation);

}  // namespace qj
