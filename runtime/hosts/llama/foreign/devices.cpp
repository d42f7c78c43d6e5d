#include "foreign/devices.hpp"

#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "abi/type_table.hpp"

namespace quantjit::llama {
namespace {

using Supports = bool (*)(void* device, const Tensor* op);

std::mutex devices_mutex;
std::map<void*, Supports>& own_answers = *new std::map<void*, Supports>;

bool supports_unless_foreign(void* device, const Tensor* op) {
  if (std::ranges::any_of(op->sources, is_foreign)) return false;
  std::unique_lock lock(devices_mutex);
  const Supports supports = own_answers[device];
  lock.unlock();
  return supports(device, op);
}

using Compute = int (*)(void* backend, void* graph);

struct Client {
  const Host* host;
  Compute compute;
};
std::map<void*, Client>& clients = *new std::map<void*, Client>;

// A server's part of a graph also holds views of the CPU's tensors, which nothing there reads. The
// client would send each with all that it comes from, and the server dies of a type that it lacks.
int compute_without_cpu_views(void* backend, void* graph) {
  std::unique_lock lock(devices_mutex);
  const auto [host, compute] = clients[backend];
  lock.unlock();
  std::vector<std::pair<Tensor*, Tensor>> views;
  try {
    for (Tensor* node : host->nodes_of(graph)) {
      Words buffer = node->stored().buffer;
      if (host->only_views(*node) && buffer != nullptr && host->is_on_cpu(buffer))
        views.emplace_back(node, *node);
    }
  } catch (const std::exception&) {
    return kFailure;
  }
  for (const auto& [node, saved] : views)
    *node = {.type = kF32Type, .counts = {1, 1, 1, 1}, .steps = {4, 4, 4, 4}};
  const int status = compute(backend, graph);
  for (const auto& [node, saved] : views) *node = saved;
  return status;
}

}  // namespace

void hide_placeholders_from_servers(const Host& host, void* scheduler) {
  for (Words backend : host.remote_backends(scheduler)) {
    Words slot = host.compute_slot(backend);
    const std::scoped_lock lock(devices_mutex);
    if (*slot == reinterpret_cast<void*>(compute_without_cpu_views)) continue;
    Client& client = clients[static_cast<void*>(backend)];
    client = {&host, swap_in(slot, compute_without_cpu_views)};
  }
}

void keep_foreign_tensors_on_cpu(const Host& host, void* library) {
  const auto count = function_in<std::size_t()>(library, "ggml_backend_dev_count");
  const auto get = function_in<Words(std::size_t)>(library, "ggml_backend_dev_get");
  if (count == nullptr || get == nullptr) return;
  const std::scoped_lock lock(devices_mutex);
  for (std::size_t index = 0; index < count(); ++index) {
    Words device = get(index);
    if (static_cast<void*>(device) == host.device ||
        own_answers.contains(static_cast<void*>(device)))
      continue;
    own_answers[static_cast<void*>(device)] =
        swap_in(host.support_slot(device), supports_unless_foreign);
  }
}

}  // namespace quantjit::llama
