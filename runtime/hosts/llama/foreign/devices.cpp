#include "foreign/devices.hpp"

#include <dlfcn.h>

#include <map>
#include <mutex>
#include <utility>

#include "foreign/type_table.hpp"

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

}  // namespace

void keep_foreign_tensors_on_cpu(const Host& host, void* library) {
  const auto count = reinterpret_cast<std::size_t (*)()>(dlsym(library, "ggml_backend_dev_count"));
  const auto get = reinterpret_cast<Words (*)(std::size_t)>(dlsym(library, "ggml_backend_dev_get"));
  if (count == nullptr || get == nullptr) return;
  const std::scoped_lock lock(devices_mutex);
  for (std::size_t index = 0; index < count(); ++index) {
    Words device = get(index);
    if (static_cast<void*>(device) == host.device ||
        own_answers.contains(static_cast<void*>(device)))
      continue;
    own_answers[static_cast<void*>(device)] = reinterpret_cast<Supports>(std::exchange(
        *host.support_slot(device), reinterpret_cast<void*>(supports_unless_foreign)));
  }
}

}  // namespace quantjit::llama
