// Messages for the user. Lines and notes may hold text that came out of a file.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "io/printable.hpp"

namespace jitbench {

// Escapes nothing: only for colours, around text that is printable.
void print_verbatim(std::string_view text);
// For whole lines.
inline void print_text(std::string_view text) { print_verbatim(printable(text, true)); }

// Only on a terminal, and never under NO_COLOR.
bool stdout_takes_colour();

// Writes a line to stdout at once, so that it keeps its place among the notes.
void print_line(std::string_view line = {});

// Writes to stderr, unless the same message has been written before.
void note(const std::string& message);

// Ends the command: main() notes the message and exits with a failure.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw std::runtime_error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace jitbench
