#pragma once

#include <string>
#include <string_view>

#include "formats/descriptor/format.hpp"

namespace qj {

// Reads and checks a descriptor; docs/descriptors.md defines the language. `origin` names the text
// in errors.
FormatPtr parse_descriptor(std::string_view text, const std::string& origin);

}  // namespace qj
