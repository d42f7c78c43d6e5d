// The way into a host that needs no preloading: a library that ggml loads as a back end. It has no
// device of its own. It hands ggml the stock CPU back end, and has the plug-in join that.
//
// ggml finds it by GGML_BACKEND_PATH, after the CPU's. Or it is installed among the variants of
// the CPU's, outbids them, and then loads the one that ggml would have.
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "attach/entry.h"
#include "backend/names.hpp"
#include "backend/waiting.hpp"
#include "runtime/system/environment.hpp"
#include "runtime/system/libraries.hpp"
#include "runtime/system/paths.hpp"
#include "runtime/system/process.hpp"

namespace quantjit::llama {
namespace {

namespace fs = std::filesystem;

void print(const char* line) { std::fprintf(stderr, "quantjit: %s\n", line); }

// No exception may reach ggml.
template <class Body>
void attempt(const Body& body) noexcept {
  try {
    body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "quantjit: not attached, because %s\n", error.what());
    if (!qj::switched_on(QUANTJIT_REQUIRE_VARIABLE)) return;
    print(QUANTJIT_REQUIRE_MESSAGE);
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }
}

fs::path own_file() { return qj::library_path(kInstalledFolder); }
bool is_installed() { return own_file().filename() == kInstalledBackend; }
bool is_trial() { return qj::switched_on(QUANTJIT_TRIAL_VARIABLE); }

bool is_hooked() {
  const void* function = qj::find_symbol(nullptr, "ggml_backend_reg_get_proc_address");
  return qj::library_path(function).filename().string().find("quantjit") != std::string::npos;
}

// quantjit-run brings its own plug-in.
bool is_launched() {
  const fs::path named = qj::environment_variable(kBackendPathVariable);
  return is_hooked() || (named.filename() == QUANTJIT_BACKEND_FILE && qj::path_exists(named));
}

// ggml searches the current folder too, which may be that of another llama.cpp.
bool belongs_elsewhere(const fs::path& folder, const fs::path& ggml) {
  if (!are_same(folder, ".") || are_same(folder, qj::own_program().parent_path())) return false;
  const fs::path below = qj::resolved(folder).lexically_relative(qj::resolved(ggml.parent_path()));
  return below.empty() || *below.begin() == "..";
}

// Null if none suits this CPU. As for ggml, one without a score is the last resort.
void* load_best_variant(const fs::path& folder) {
  void* best = nullptr;
  int best_score = -1;
  std::error_code ignored;
  for (const fs::path& file : qj::list_folder(folder, ignored)) {
    if (!is_stock_cpu_backend(file)) continue;
    void* variant = nullptr;
    try {
      variant = qj::load_library(file);
    } catch (const std::exception&) {
      continue;  // as ggml would
    }
    const auto rate = qj::function_in<int()>(variant, "ggml_backend_score");
    const int score = rate != nullptr ? rate() : 0;
    const bool is_usable = (score > 0 || (rate == nullptr && file.stem() == kCpuPrefix)) &&
                           qj::find_symbol(variant, "ggml_backend_init") != nullptr;
    if (is_usable && score > best_score) {
      std::swap(best, variant);
      best_score = score;
    }
    if (variant != nullptr) qj::unload_library(variant);
  }
  return best;
}

// The registry of the stock CPU back end; null if this library is to stay out.
void* find_cpu(const void* in_ggml) {
  const fs::path folder = own_file().parent_path();
  if (is_installed() &&
      (qj::environment_variable(QUANTJIT_INSTALLED_VARIABLE) == "0" ||
       (is_launched() && !is_trial()) || belongs_elsewhere(folder, qj::library_path(in_ggml))))
    return nullptr;
  void* ggml = qj::keep_library(in_ggml);
  const auto by_name = qj::function_in<void*(const char*)>(ggml, "ggml_backend_reg_by_name");
  if (ggml == nullptr || by_name == nullptr) return nullptr;
  if (void* registered = by_name("CPU")) return registered;
  void* variant = is_installed() ? load_best_variant(folder) : nullptr;
  return variant != nullptr ? qj::function_in<void*()>(variant, "ggml_backend_init")() : nullptr;
}

const QuantjitLlamaEntries& load_plugin() try {
  const fs::path folder = own_file().parent_path() / (is_installed() ? kInstalledFolder : "");
  // The system would not look for it there.
  if (const fs::path library = folder / QUANTJIT_LIBRARY_FILE; qj::path_exists(library))
    qj::load_library(library);
  const void* entries =
      qj::find_symbol(qj::load_library(folder / QUANTJIT_PLUGIN_FILE), "quantjit_llama_entries");
  if (entries == nullptr) throw std::runtime_error("its file is another library");
  return *static_cast<const QuantjitLlamaEntries*>(entries);
} catch (const std::exception& error) {
  throw std::runtime_error(std::string("the plug-in did not load: ") + error.what() +
                           (is_installed() ? "; run `quantjit-run --install` again" : ""));
}

void explain_model(const QuantjitLlamaEntries& plugin, void* ggml) {
  const std::vector<std::string> arguments = qj::own_arguments();
  for (std::size_t index = 1; index < arguments.size(); ++index) {
    if (arguments[index - 1] == "-m" || arguments[index - 1] == "--model")
      plugin.explain_file(ggml, arguments[index].c_str());
  }
}

void bring_plugin(void* registry) {
  void* library = qj::keep_library(registry);
  const QuantjitLlamaEntries& plugin = load_plugin();
  plugin.print_with(print);
  if (is_trial()) return plugin.attach_unhooked(library, registry, {});
  explain_model(plugin, library);
  attach_at_first_use(plugin, library, registry);
}

void enter(void* registry) {
  if (const fs::path sign = qj::environment_variable(QUANTJIT_SIGN_VARIABLE); !sign.empty())
    std::ofstream(sign, std::ios::app).close();
  if (!is_hooked()) attempt([&] { bring_plugin(registry); });
  if (!is_trial()) return;
  std::fprintf(stderr, QUANTJIT_TRIAL_BACKEND "%s\n", own_file().string().c_str());
  if (qj::find_symbol(qj::keep_library(registry), "ggml_backend_init") != nullptr)
    std::fprintf(stderr, QUANTJIT_TRIAL_CPU "%s\n", qj::library_path(registry).string().c_str());
  std::fflush(nullptr);
  std::_Exit(EXIT_SUCCESS);
}

// ggml may ask many times, and closes this library in between.
void* stock_cpu(const void* in_ggml) noexcept {
  static void* const registry = [in_ggml] {
    void* found = nullptr;
    attempt([&] {
      qj::keep_library(kInstalledFolder);
      found = find_cpu(in_ggml);
    });
    return found;
  }();
  return registry;
}

}  // namespace
}  // namespace quantjit::llama

extern "C" QUANTJIT_EXPORTED int ggml_backend_score() {
  const bool has_cpu = quantjit::llama::stock_cpu(__builtin_return_address(0)) != nullptr;
  return has_cpu ? std::numeric_limits<int>::max() : 0;
}

extern "C" QUANTJIT_EXPORTED void* ggml_backend_init() {
  using namespace quantjit::llama;
  static std::once_flag once;
  void* registry = stock_cpu(__builtin_return_address(0));
  if (registry != nullptr) std::call_once(once, [&] { attempt([&] { enter(registry); }); });
  return registry;
}
