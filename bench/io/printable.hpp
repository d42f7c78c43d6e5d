#pragma once

#include <string>
#include <string_view>

namespace jitbench {

// `text` with control characters and invalid UTF-8 written as \xNN. The layout is the tabs and the
// ends of lines.
std::string printable(std::string_view text, bool keeps_layout = false);

}  // namespace jitbench
