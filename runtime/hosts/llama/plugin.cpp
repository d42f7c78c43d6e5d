#include "plugin.hpp"

#include <strings.h>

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

Activations mode_from_environment() {
  const char* name = std::getenv("QUANTJIT_ACT");
  if (name == nullptr || *name == '\0' || strcasecmp(name, "i8") == 0) return Activations::i8;
  if (strcasecmp(name, "f32") == 0) return Activations::f32;
  throw std::runtime_error(fmt::format("QUANTJIT_ACT is '{}'; set it to i8 or f32", name));
}

void announce(const Plugin& plugin) {
  const qj_context_info info = plugin.context.info();
  say(fmt::format("attached to ggml {}, with {} kernels and {} activations{}", plugin.host.version,
                  qj_isa_name(info.isa), plugin.mode == Activations::i8 ? "i8" : "f32",
                  info.tuned_values != 0 ? ", tuned" : ""));
  std::istringstream problems(info.profile_problems != nullptr ? info.profile_problems : "");
  for (std::string problem; std::getline(problems, problem);) say(problem);
}

void attach(void* library, void* registry) {
  // Never destroyed: the host may free its buffers from any static destructor.
  static Plugin* plugin = nullptr;
  if (plugin != nullptr)
    throw std::runtime_error("another copy of ggml in this process came first");
  plugin = new Plugin(library, registry);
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
  announce(*plugin);
  std::atexit([] {
    if (const char* fallback = plugin->context.info().fallback) say(fallback);
    plugin->report.summarize();
  });
}

}  // namespace

Plugin::Plugin(void* library, void* registry)
    : host(library, registry),
      mode(mode_from_environment()),
      context({.threads = 1}),
      load_threads(std::min(Context({.profile = Profile()}).info().threads, kMostLoadThreads)),
      types(host, context, mode, report) {}

}  // namespace quantjit::llama

void quantjit_llama_attach(void* library, void* registry) {
  static std::mutex mutex;
  static std::set<void*> seen;
  try {
    const std::scoped_lock lock(mutex);
    if (seen.insert(registry).second) quantjit::llama::attach(library, registry);
  } catch (const std::exception& error) {
    quantjit::llama::say(std::string("not attached, because ") + error.what());
  }
}
