#include "weights/memory_budget.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include "runtime/system/memory_limits.hpp"
#include "runtime/system/process.hpp"

namespace quantjit::llama {
namespace {

namespace fs = std::filesystem;

// A buffer maps the place of the plain bytes, and the panels.
constexpr std::uint64_t kMappingsPerByte = 2;

// A model's files are open while it is loaded, and are mapped or read after its weights are placed.
std::uint64_t bytes_of_open_models() {
  std::uint64_t bytes = 0;
  std::error_code error;
  for (const fs::path& file : qj::open_files()) {
    const std::uintmax_t size = fs::file_size(file, error);
    std::string magic(4, ' ');
    if (!error && std::ifstream(file).read(magic.data(), 4) && magic == "GGUF") bytes += size;
  }
  return bytes;
}

}  // namespace

MemoryBudget measure_budget(std::uint64_t held) {
  const qj::Memory memory = qj::physical_memory();
  const std::uint64_t model_bytes = bytes_of_open_models();
  // Panels are private memory, which would only crowd out the pages of the rest.
  if (model_bytes > memory.free) return {0, "the model is larger than the memory that is free"};

  const std::uint64_t resident = std::min(held, qj::private_resident_bytes());
  MemoryBudget budget{std::min(memory.free + resident, memory.total) / 4 * 3,
                      "a copy exceeds three quarters of the memory that is free"};

  // The KV cache and the compute buffers come later, and nothing tells their size but that they fit
  // the memory. So only what a limit allows beyond that is known to be spare.
  for (const auto& [name, room] : qj::mapping_limits()) {
    const std::uint64_t for_host = memory.total + qj::swap_bytes() + model_bytes;
    const std::uint64_t bytes = held + (room - std::min(room, for_host)) / kMappingsPerByte;
    if (bytes >= budget.bytes) continue;
    budget = {bytes, fmt::format("under {} a copy may leave the context no room", name)};
  }
  return budget;
}

bool mappings_are_limited() { return !qj::mapping_limits().empty(); }

}  // namespace quantjit::llama
