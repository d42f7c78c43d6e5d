#include "dispatch/kernels/perf_map.hpp"

#include <fmt/format.h>

#include <system_error>

#include "runtime/system/environment.hpp"
#include "runtime/system/files.hpp"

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
  try {
    append_to_perf_map(lines);
    return {};
  } catch (const std::system_error& error) {
    return error.what();
  }
}

}  // namespace qj
