// Output that print_line would escape: a file's exact text, and colours.
#pragma once

#include <string_view>

namespace jitbench {

void print_verbatim(std::string_view text);

// Only on a terminal, and never under NO_COLOR.
bool stdout_takes_colour();

}  // namespace jitbench
