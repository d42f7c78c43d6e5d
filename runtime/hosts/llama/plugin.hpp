// What the parts of the plug-in share. There is one, and it outlives the host's buffers.
#pragma once

#include <fmt/format.h>

#include "numa.hpp"
#include "settings.hpp"
#include "weights/loads.hpp"
#include "weights/type_map.hpp"

namespace quantjit::llama {

struct Plugin {
  Plugin(void* library, void* registry, QuantjitNuma numa, bool is_hooked);

  // No exception may reach ggml. Returns whether `body` finished.
  template <class Body>
  bool attempt(const char* what, const Body& body) noexcept {
    try {
      body();
      return true;
    } catch (const std::exception& error) {
      report.failure(what, error.what());
      return false;
    }
  }

  // What is left to say when a program ends, or a client leaves its server.
  void summarize();

  const bool is_hooked;  // otherwise it hears only of what comes through ggml's tables
  const Host host;
  const Settings settings;
  const std::vector<qj::CpuList> nodes;
  const Context context;  // without threads of its own, since ggml's do the work
  const std::uint64_t load_threads;
  Report report;
  TypeMap types;
  LateCopies late_copies;
  Loads loads;
};

}  // namespace quantjit::llama
