#include "dispatch/kernels/perf_map.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "dispatch/switches.hpp"

namespace qj {

std::string add_to_perf_map(const std::string& name, const Kernel& kernel) {
  if (kernel.expand_code) add_to_perf_map(name + ".expand", *kernel.expand_code);
  return add_to_perf_map(name, kernel.multiply_code);
}

std::string add_to_perf_map(const std::string& name, const Executable& code) {
  if (!switched_on("QUANTJIT_PERF_MAP")) return {};
  const std::string lines = fmt::format(
      "{:x} {:x} quantjit.{}\n", reinterpret_cast<std::uintptr_t>(code.instructions().data()),
      code.instructions().size(), name);
  // perf dictates the path. Anyone can put a link there, so none is followed.
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
  const bool written = file >= 0 && write(file, lines.data(), lines.size()) == std::ssize(lines);
  const std::string why = std::generic_category().message(errno);
  if (file >= 0) close(file);
  return written ? "" : fmt::format("cannot write {}: {}", path, why);
}

}  // namespace qj
