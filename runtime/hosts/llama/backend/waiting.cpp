#include "backend/waiting.hpp"

#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>

#include "abi/functions.hpp"
#include "runtime/system/cpus.hpp"

namespace quantjit::llama {
namespace {

using FindFunction = void*(void* registry, const char* name);
using MakeBackend = void*(void* device, const char* parameters);

// ggml's callbacks carry no state.
struct {
  const QuantjitLlamaEntries* plugin;
  void* library;
  void* registry;
  QuantjitNuma numa;
  void** finder;
  void** maker;
  // ggml's own.
  FindFunction* find_function;
  MakeBackend* make_backend;
  void (*start_numa)(int strategy);
} waiting;

void attach_once() {
  static std::once_flag once;
  std::call_once(once, [] {
    swap_in(waiting.finder, waiting.find_function);
    swap_in(waiting.maker, waiting.make_backend);
    waiting.plugin->attach_unhooked(waiting.library, waiting.registry, waiting.numa);
  });
}

void note_numa(int strategy) {
  waiting.numa = {strategy, qj::current_cpu()};
  waiting.start_numa(strategy);
}

void* find_while_waiting(void* registry, const char* name) {
  if (name == std::string_view("ggml_backend_dev_get_extra_bufts")) {
    attach_once();
    return reinterpret_cast<FindFunction*>(*waiting.finder)(registry, name);
  }
  void* found = waiting.find_function(registry, name);
  if (found == nullptr || name != std::string_view("ggml_backend_cpu_numa_init")) return found;
  waiting.start_numa = reinterpret_cast<void (*)(int)>(found);
  return reinterpret_cast<void*>(note_numa);
}

void* make_while_waiting(void* device, const char* parameters) {
  attach_once();
  return reinterpret_cast<MakeBackend*>(*waiting.maker)(device, parameters);
}

void* required(void* library, const char* name) {
  if (void* function = qj::find_symbol(library, name)) return function;
  throw std::runtime_error(std::string("its ggml does not export ") + name);
}

}  // namespace

void attach_at_first_use(const QuantjitLlamaEntries& plugin, void* library, void* registry) {
  void* device = reinterpret_cast<void* (*)(void*, std::size_t)>(
      required(library, "ggml_backend_reg_dev_get"))(registry, 0);
  waiting = {
      .plugin = &plugin,
      .library = library,
      .registry = registry,
      .finder = slot_called_by(required(library, "ggml_backend_reg_get_proc_address"), registry),
      .maker = slot_called_by(required(library, "ggml_backend_dev_init"), device)};
  waiting.find_function = swap_in(waiting.finder, find_while_waiting);
  waiting.make_backend = swap_in(waiting.maker, make_while_waiting);
}

}  // namespace quantjit::llama
