#include "io/terminal.hpp"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <set>
#include <sstream>
#include "runtime/system/environment.hpp"
#include "runtime/system/process.hpp"

namespace jitbench {

void print_verbatim(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() ||
      std::fflush(stdout) == EOF) {
    fail("cannot write to standard output: {}", std::strerror(errno));
  }
}

bool stdout_takes_colour() {
  return qj::stdout_is_terminal() && qj::environment_variable("NO_COLOR").empty() &&
         qj::environment_variable("TERM") != "dumb";
}

void print_line(std::string_view line) { print_verbatim(printable(line) + '\n'); }

void note(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> written;
  const std::scoped_lock lock(mutex);
  if (!written.insert(message).second) return;

  std::istringstream lines(message);
  const char* prefix = "jitbench: ";
  for (std::string line; std::getline(lines, line); prefix = "  ") {
    std::fprintf(stderr, "%s%s\n", prefix, printable(line).c_str());
  }
}

}  // namespace jitbench
