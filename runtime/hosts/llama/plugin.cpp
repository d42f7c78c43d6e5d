#include "plugin.hpp"

#include <strings.h>

#include <cstdio>
#include <cstdlib>
#include <quantjit/tuning.hpp>
#include <sstream>

#include "buffer_type.hpp"
#include "entry.h"
#include "router.hpp"

namespace quantjit::llama {
namespace {

// More threads than this only wait for memory.
constexpr std::uint64_t kMostLoadThreads = 8;

// Never destroyed: the host may free its buffers from any static destructor.
std::atomic<Plugin*> attached = nullptr;

Activations mode_from_environment() {
  const char* name = std::getenv("QUANTJIT_ACT");
  if (name == nullptr || *name == '\0' || strcasecmp(name, "i8") == 0) return Activations::i8;
  if (strcasecmp(name, "f32") == 0) return Activations::f32;
  throw std::runtime_error(fmt::format("QUANTJIT_ACT is '{}'; set it to i8 or f32", name));
}

void announce(const Plugin& plugin) {
  const qj_context_info info = plugin.context.info();
  // Not through say(): a host that silences stderr need only hear of what went wrong.
  std::fprintf(
      stderr, "quantjit: attached to ggml %s, with %s kernels and %s activations%s%s\n",
      plugin.host.version.c_str(), qj_isa_name(info.isa),
      plugin.mode == Activations::i8 ? "i8" : "f32", info.tuned_values != 0 ? ", tuned" : "",
      plugin.nodes.size() > 1 ? fmt::format(", on {} nodes", plugin.nodes.size()).c_str() : "");
  std::istringstream problems(info.profile_problems != nullptr ? info.profile_problems : "");
  for (std::string problem; std::getline(problems, problem);) say(problem);
}

void note_weights(void* buffer, const void* marker) {
  Plugin* plugin = attached;
  if (plugin == nullptr || !plugin->host.marks_with(marker)) return;
  plugin->attempt("measure a buffer",
                  [&] { plugin->loads.note_weights(static_cast<Words>(buffer)); });
}

void end_loads() {
  if (Plugin* plugin = attached) plugin->attempt("sum up a load", [&] { plugin->loads.end(); });
}

void attach(void* library, void* registry, QuantjitNuma numa) {
  static Plugin* plugin = nullptr;
  if (plugin != nullptr)
    throw std::runtime_error("another copy of ggml in this process came first");
  plugin = new Plugin(library, registry, numa);
  const qj_context_info info = plugin->context.info();
  if (info.isa == QJ_ISA_SCALAR && qj_isa_available(QJ_ISA_AVX2) == 0) {
    throw std::runtime_error(
        fmt::format("ggml is faster than the interpreter, and {}", info.isa_reason));
  }
  static Router& router = *new Router(*plugin);
  std::vector<Words>& types = plugin->host.extra_buffer_types();
  types.insert(types.begin(), router.buffer_type());
  if (plugin->host.first_offered_type() != router.buffer_type()) {
    types.erase(types.begin());
    throw std::runtime_error("ggml had already settled its list of buffer types");
  }
  attached = plugin;
  announce(*plugin);
  std::atexit([] {
    end_loads();
    if (const char* fallback = plugin->context.info().fallback) say(fallback);
    plugin->report.summarize();
  });
}

void begin_load(void* library, void* registry, QuantjitNuma numa,
                void (*printer)(const char* line)) {
  static std::mutex mutex;
  static std::set<void*> seen;
  say_with(printer);
  try {
    const std::scoped_lock lock(mutex);
    if (seen.insert(registry).second) attach(library, registry, numa);
  } catch (const std::exception& error) {
    say(std::string("not attached, because ") + error.what());
  }
  if (Plugin* plugin = attached) plugin->attempt("begin a load", [&] { plugin->loads.begin(); });
}

}  // namespace

Plugin::Plugin(void* library, void* registry, QuantjitNuma numa)
    : host(library, registry),
      mode(mode_from_environment()),
      nodes(nodes_for(numa)),
      context({.threads = 1, .nodes = std::max<std::uint64_t>(nodes.size(), 1)}),
      load_threads(std::min(Context({.profile = Profile()}).info().threads, kMostLoadThreads)),
      report(host),
      types(host, context, mode, report),
      loads(host) {}

}  // namespace quantjit::llama

const QuantjitLlamaEntries quantjit_llama_entries = {
    quantjit::llama::begin_load, quantjit::llama::note_weights, quantjit::llama::end_loads};
