#pragma once

#include <string>
#include <string_view>

namespace jitbench {

// `text` with control characters and invalid UTF-8 written as \xNN.
std::string printable(std::string_view text);

}  // namespace jitbench
