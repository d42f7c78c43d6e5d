// Messages for the user. Everything here is safe for text that came out of a file.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace jitbench {

// `text` with control characters and invalid UTF-8 written as \xNN.
std::string printable(std::string_view text);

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
