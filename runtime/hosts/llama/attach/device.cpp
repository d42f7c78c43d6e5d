#include "attach/device.hpp"

#include <map>
#include <mutex>

#include "attach/first_uses.hpp"
#include "graph/runner.hpp"
#include "weights/buffer_type.hpp"
#include "weights/placement.hpp"

namespace quantjit::llama {
namespace {

// ggml's callbacks carry no state. This is never destroyed, like the plug-in.
struct Device {
  explicit Device(Plugin& plugin) : plugin(plugin), placement(plugin) {}

  Plugin& plugin;
  Placement placement;
  std::vector<Words> buffer_types;  // ours, ggml's extra ones, and a null
  bool offers_panels = false;

  std::mutex mutex;
  std::map<Words, Runner> runners;  // by backend

  // ggml's own.
  void* (*find_function)(void* registry, const char* name) = nullptr;
  bool (*takes_op)(void* device, const Tensor* op) = nullptr;
  bool (*takes_buffer_type)(void* device, Words type) = nullptr;
  Words (*make_backend)(void* device, const char* parameters) = nullptr;
  void (*free_backend)(Words backend) = nullptr;
  int (*compute)(Words backend, void* graph) = nullptr;
};
Device* cpu = nullptr;

// The graph that a Runner gives to ggml must not come back to one.
thread_local bool is_running = false;

int run(Runner& runner, void* graph, const void* options, const Runner::Compute& compute) {
  is_running = true;
  const int status = runner.run(*static_cast<NodeList*>(graph),
                                cpu->plugin.host.wants_reference(options), compute);
  is_running = false;
  return status;
}

int compute_on_backend(Words backend, void* graph) {
  std::unique_lock lock(cpu->mutex);
  Runner& runner = cpu->runners.at(backend);
  lock.unlock();
  return run(runner, graph, cpu->plugin.host.options_of(backend),
             [backend](void* part) { return cpu->compute(backend, part); });
}

void free_with_plans(Words backend) {
  std::unique_lock lock(cpu->mutex);
  cpu->runners.erase(backend);
  lock.unlock();
  cpu->free_backend(backend);
}

Words make_served_backend(void* device, const char* parameters) {
  Words backend = cpu->make_backend(device, parameters);
  if (backend == nullptr) return nullptr;
  cpu->plugin.attempt("join a backend", [&] {
    const Host& host = cpu->plugin.host;
    const std::scoped_lock lock(cpu->mutex);
    cpu->runners.try_emplace(backend, cpu->plugin);
    const auto replace = [](Words slot, auto* function, auto*& own) {
      auto* before = swap_in(slot, function);
      if (own == nullptr) own = before;
    };
    replace(host.compute_slot(backend), compute_on_backend, cpu->compute);
    replace(host.slot_called_by("ggml_backend_free", static_cast<void*>(backend)), free_with_plans,
            cpu->free_backend);
  });
  return backend;
}

// llama.cpp asks this before it places a weight, with an example of its use. Once the weight is in
// our buffer, every use is possible: ggml computes what the plug-in does not.
bool takes_op(void* device, const Tensor* op) {
  const Host& host = cpu->plugin.host;
  const bool is_ours = std::ranges::any_of(op->sources, [&](const Tensor* source) {
    return source != nullptr && source->buffer != nullptr &&
           host.type_of(source->buffer) == cpu->buffer_types[0];
  });
  bool is_possible = !is_ours;
  cpu->plugin.attempt("look at a tensor", [&] {
    if (!cpu->plugin.is_hooked) note_first_uses(cpu->plugin, *op);
    const Tensor* offered = is_ours ? cpu->placement.offered(*op, cpu->buffer_types[0]) : nullptr;
    is_possible = is_ours ? offered == nullptr || cpu->placement.prepacks(*offered, *op)
                          : !cpu->placement.keeps_from_rivals(*op);
  });
  return is_possible && (is_ours || cpu->takes_op(device, op));
}

bool takes_buffer_type(void* device, Words type) {
  return type == cpu->buffer_types[0] || cpu->takes_buffer_type(device, type);
}

constexpr std::string_view kListExtraTypes = "ggml_backend_dev_get_extra_bufts";

void* find_function(void* registry, const char* name) {
  if (name != kListExtraTypes) return cpu->find_function(registry, name);
  Plugin& plugin = cpu->plugin;
  if (!plugin.is_hooked) plugin.attempt("begin a load", [&] { plugin.loads.begin(); });
  return reinterpret_cast<void*>(
      +[](void* /*device*/) { return cpu->buffer_types.data() + (cpu->offers_panels ? 0 : 1); });
}

// ggml would read zeros for a prepacked weight, in a graph that the plug-in never saw. Only a
// program that links the CPU backend can make such a graph, and llama.cpp does not.
bool sees_all_graphs(const Plugin& plugin) {
  return plugin.is_hooked || plugin.host.is_loadable() ||
         qj::find_symbol(nullptr, "llama_model_load_from_file") != nullptr;
}

}  // namespace

void join_cpu_device(Plugin& plugin) {
  const Host& host = plugin.host;
  Words finder = host.slot_called_by("ggml_backend_reg_get_proc_address", host.registry);
  Words op_taker = host.support_slot(static_cast<Words>(host.device));
  Words type_taker = host.slot_called_by("ggml_backend_dev_supports_buft", host.device);
  Words maker = host.slot_called_by("ggml_backend_dev_init", host.device);

  cpu = new Device(plugin);
  cpu->offers_panels = sees_all_graphs(plugin);
  cpu->buffer_types = {make_buffer_type(plugin)};
  const auto list = reinterpret_cast<Words* (*)(void*)>(
      reinterpret_cast<decltype(&find_function)>(*finder)(host.registry, kListExtraTypes.data()));
  for (Words* type = list(host.device); *type != nullptr; ++type)
    cpu->buffer_types.push_back(*type);
  cpu->placement.outrank(std::span(cpu->buffer_types).subspan(1),
                         reinterpret_cast<Placement::TakesOp>(*op_taker));
  cpu->buffer_types.push_back(nullptr);

  cpu->takes_op = swap_in(op_taker, takes_op);
  cpu->takes_buffer_type = swap_in(type_taker, takes_buffer_type);
  cpu->make_backend = swap_in(maker, make_served_backend);
  cpu->find_function = swap_in(finder, find_function);
}

int compute_directly(int (*compute)(void* graph, void* plan), void* graph, void* plan) {
  if (is_running) return compute(graph, plan);
  thread_local Runner runner(cpu->plugin);
  return run(runner, graph, plan, [compute, plan](void* part) { return compute(part, plan); });
}

}  // namespace quantjit::llama
