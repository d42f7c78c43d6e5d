// What the hook and the back end call; see entry.h.
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "abi/type_table.hpp"
#include "attach/device.hpp"
#include "attach/entry.h"
#include "attach/rpc_server.hpp"
#include "foreign/devices.hpp"
#include "foreign/memory.hpp"
#include "foreign/model.hpp"
#include "foreign/opening.hpp"
#include "foreign/tensors.hpp"
#include "plugin.hpp"
#include "runtime/system/environment.hpp"

namespace quantjit::llama {
namespace {

// Never destroyed: the host may free its buffers from any static destructor.
std::atomic<Plugin*> attached = nullptr;

void end_if_required() {
  if (!qj::switched_on(QUANTJIT_REQUIRE_VARIABLE)) return;
  say(QUANTJIT_REQUIRE_MESSAGE);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

void announce(const Plugin& plugin) {
  const qj_context_info info = plugin.context.info();
  // Not through say(): a host that silences stderr need only hear of what went wrong.
  std::fprintf(
      stderr, "quantjit: attached to ggml %s, with %s kernels and %s activations%s%s\n",
      plugin.host.version.c_str(), qj_isa_name(info.isa),
      qj_activations_name(static_cast<qj_activations>(plugin.settings.mode)),
      info.tuned_values != 0 ? ", tuned" : "",
      plugin.nodes.size() > 1 ? fmt::format(", on {} nodes", plugin.nodes.size()).c_str() : "");
  std::istringstream problems(info.profile_problems != nullptr ? info.profile_problems : "");
  for (std::string problem; std::getline(problems, problem);) say(problem);
}

void begin_load() {
  if (Plugin* plugin = attached) plugin->attempt("begin a load", [&] { plugin->loads.begin(); });
}

bool note_tensor(void* placed, const void* placer) {
  Plugin* plugin = attached;
  if (plugin == nullptr || !plugin->host.has_hooked(placer)) return true;
  Tensor& tensor = *static_cast<Tensor*>(placed);
  if (is_foreign(&tensor) && tensor.is_leaf() &&
      !plugin->attempt("place a tensor", [&] { bind_foreign(plugin->host, tensor); }))
    return false;
  plugin->attempt("count a tensor", [&] { plugin->loads.note_tensor(tensor); });
  return true;
}

void note_weights(void* buffer, const void* marker) {
  Plugin* plugin = attached;
  if (plugin == nullptr || !plugin->host.has_hooked(marker)) return;
  plugin->attempt("count a buffer",
                  [&] { plugin->loads.note_weights(static_cast<Words>(buffer)); });
}

void watch_server() {
  if (Plugin* plugin = attached)
    plugin->attempt("watch the server", [&] { watch_clients(*plugin); });
}

void sum_up_loads() {
  if (Plugin* plugin = attached) plugin->attempt("sum up a load", [&] { plugin->loads.end(); });
}

void end_loads() {
  sum_up_loads();
  ForeignModel::end_load();
}

Plugin* attach_for(const QuantjitOpening& opening) {
  opening.attach(opening.caller);
  return attached;
}

bool open_file(const QuantjitOpening* opening, void** result) {
  return open_foreign_file(*opening, attach_for, result);
}

int compute_graph(int (*compute)(void* graph, void* plan), void* graph, void* plan) {
  Plugin* plugin = attached;
  if (plugin == nullptr || !plugin->host.has_hooked(reinterpret_cast<const void*>(compute)))
    return compute(graph, plan);
  return compute_directly(compute, graph, plan);
}

bool can_compute(void* scheduler, void* graph) {
  Plugin* plugin = attached;
  return !has_placeholders() || plugin->attempt("run the model", [&] {
    hide_placeholders_from_servers(plugin->host, scheduler);
    for (const Tensor* node : plugin->host.nodes_of(graph)) {
      if (foreign_use(plugin->host, *node) == ForeignUse::unreadable)
        throw std::runtime_error(describe_unreadable(plugin->host, *node));
    }
  });
}

bool can_save(const void* saved) {
  const auto* tensor = static_cast<const Tensor*>(saved);
  return !is_foreign(tensor) || attached.load()->attempt("save the model", [&] {
    throw std::runtime_error(fmt::format(
        "ggml lacks the type of {}; convert it with `jitbench quantize`", tensor->label()));
  });
}

bool can_validate(int type) {
  return !is_placeholder(type) || attached.load()->attempt("check some tensors", [] {
    throw std::runtime_error(
        "ggml lacks their types; `jitbench quantize --format q8_0` refuses a value that is not "
        "finite");
  });
}

std::size_t unseen_bytes(void* context, void* buffer_type) {
  Plugin* plugin = attached;
  std::size_t bytes = 0;
  if (!has_placeholders()) return bytes;
  plugin->attempt("measure a model", [&] {
    if (plugin->host.name_of_type(static_cast<Words>(buffer_type)) == kBufferTypeName) return;
    for (const Tensor* tensor : plugin->host.tensors_of(context)) {
      if (is_foreign(tensor) && tensor->is_leaf()) bytes += size_in_file(*tensor);
    }
  });
  return bytes;
}

void note_lock() {
  if (has_placeholders() && ForeignModel::loading())
    attached.load()->attempt("lock the weights", note_host_locks);
}

void join(void* library, void* registry, QuantjitNuma numa, bool is_hooked) {
  static Plugin* plugin = nullptr;
  if (plugin != nullptr)
    throw std::runtime_error("another copy of ggml in this process came first");
  plugin = new Plugin(library, registry, numa, is_hooked);
  const qj_context_info info = plugin->context.info();
  const bool is_users_choice = std::string_view(info.isa_reason).ends_with("QUANTJIT_ISA");
  if (info.isa == QJ_ISA_SCALAR && !is_users_choice) {
    throw std::runtime_error(
        fmt::format("ggml is faster than the interpreter, and {}", info.isa_reason));
  }
  join_cpu_device(*plugin);
  attached = plugin;
  announce(*plugin);
  std::atexit([] {
    sum_up_loads();
    plugin->attempt("sum up", [] { plugin->summarize(); });
    if (plugin->report.has_served_nothing()) end_if_required();
  });
}

template <bool is_hooked>
void attach(void* library, void* registry, QuantjitNuma numa) {
  static std::mutex mutex;
  static std::set<void*> seen;
  try {
    const std::scoped_lock lock(mutex);
    if (seen.insert(registry).second) join(library, registry, numa, is_hooked);
  } catch (const std::exception& error) {
    say(std::string("not attached, because ") + error.what());
    end_if_required();
  }
}

}  // namespace
}  // namespace quantjit::llama

const QuantjitLlamaEntries quantjit_llama_entries = [] {
  using namespace quantjit::llama;
  return QuantjitLlamaEntries{say_with,     attach<true>, begin_load,    note_tensor,
                              note_weights, end_loads,    watch_server,  compute_graph,
                              open_file,    can_compute,  can_save,      can_validate,
                              unseen_bytes, note_lock,    attach<false>, explain_foreign_file};
}();
