#include "plugin.hpp"

#include <quantjit/tuning.hpp>

namespace quantjit::llama {
namespace {

// More threads than this only wait for memory.
constexpr std::uint64_t kMostLoadThreads = 8;

}  // namespace

Plugin::Plugin(void* library, void* registry, QuantjitNuma numa, bool is_hooked)
    : is_hooked(is_hooked),
      host(library, registry),
      nodes(nodes_for(numa)),
      context({.threads = 1, .nodes = std::max<std::uint64_t>(nodes.size(), 1)}),
      load_threads(std::min(Context({.profile = Profile()}).info().threads, kMostLoadThreads)),
      types(host, context, settings, report),
      late_copies(host, {load_threads, nodes}),
      loads(host, settings, types, late_copies, report) {}

void Plugin::summarize() {
  if (const char* fallback = context.info().fallback) report.warn(fallback);
  report.summarize();
}

}  // namespace quantjit::llama
