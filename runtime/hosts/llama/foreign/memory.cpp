#include "foreign/memory.hpp"

#include <fmt/format.h>

#include <map>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "report.hpp"
#include "runtime/system/pages.hpp"

namespace quantjit::llama {
namespace {

using Sizes = std::map<std::pair<std::string, std::uint64_t>, std::uint64_t>;

std::mutex sizes_mutex;
Sizes& sizes = *new Sizes;  // by name and count of weights

struct Residents {
  std::vector<std::span<const std::byte>> unlocked;
  bool are_wanted_locked = false;
  bool is_refused = false;
};
thread_local Residents residents;

void lock_residents() {
  for (const std::span bytes : std::exchange(residents.unlocked, {})) {
    if (residents.is_refused) return;
    const std::error_code error = qj::lock_pages(bytes);
    if (!error) continue;
    residents.is_refused = true;
    say(fmt::format("cannot lock the weights whose types ggml lacks: {}; raise `ulimit -l`",
                    error.message()));
  }
}

}  // namespace

void note_size_in_file(std::string_view tensor, std::uint64_t weights, std::uint64_t bytes) {
  const std::scoped_lock lock(sizes_mutex);
  sizes[{std::string(tensor), weights}] = bytes;
}

std::size_t size_in_file(const Tensor& tensor) {
  const std::scoped_lock lock(sizes_mutex);
  const auto found = sizes.find({std::string(tensor.label()), tensor.counts[0] * tensor.rows()});
  return found != sizes.end() ? found->second : 0;
}

void note_resident(std::span<const std::byte> bytes) {
  residents.unlocked.push_back(bytes);
  if (residents.are_wanted_locked) lock_residents();
}

// The plug-in's own calls of mlock come here too.
void note_host_locks() {
  if (!std::exchange(residents.are_wanted_locked, true)) lock_residents();
}

void forget_residents() { residents = {}; }

}  // namespace quantjit::llama
