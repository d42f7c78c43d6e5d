#include "dispatch/kernels/perf_map.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "dispatch/switches.hpp"

namespace qj {

std::string add_to_perf_map(const std::string& name, const Kernel& kernel) {
  if (!switched_on("QUANTJIT_PERF_MAP")) return {};
  const auto line = [&](const Executable& code, const char* suffix) {
    return fmt::format("{:x} {:x} quantjit.{}{}\n",
                       reinterpret_cast<std::uintptr_t>(code.instructions().data()),
                       code.instructions().size(), name, suffix);
  };
  const std::string lines = line(kernel.multiply_code, "") +
                            (kernel.expand_code ? line(*kernel.expand_code, ".expand") : "");
  // perf dictates the path. Anyone can put a link there, so none is followed.
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
  const bool written = file >= 0 && write(file, lines.data(), lines.size()) == std::ssize(lines);
  const std::string why = std::generic_category().message(errno);
  if (file >= 0) close(file);
  return written ? "" : fmt::format("cannot write {}: {}", path, why);
}

}  // namespace qj
