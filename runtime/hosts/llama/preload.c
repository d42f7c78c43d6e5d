/* The library that quantjit-run preloads. It waits for llama.cpp to ask the CPU backend for its
 * extra buffer types, which it does before it places a weight, however the backend was loaded. It
 * then tells the plug-in how each load goes on.
 *
 * It needs libc alone, so it brings no second C++ runtime or other library into a process. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "entry.h"
#include "messages.h"

typedef void* (*Lookup)(void* registry, const char* name);
typedef void (*SetUsage)(void* buffer, int usage);

enum { kWeightsUsage = 1, kLineBytes = 1024 };

static _Atomic(const struct QuantjitLlamaEntries*) plugin;
static _Atomic(void*) last_registry;
static atomic_bool saw_weights;
static atomic_bool wanted_extra_types;
static atomic_bool is_explained;
static void (*real_numa_init)(int strategy);
static struct QuantjitNuma numa;

/* The handle is never closed, as the plug-in keeps pointers into the library. */
static void* library_holding(const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

static void* symbol_near(const void* address, const char* name) {
  void* library = library_holding(address);
  return library != NULL ? dlsym(library, name) : NULL;
}

/* ggml's own function. Python loads libraries privately, where RTLD_NEXT does not look, so two
 * addresses in libraries that use ggml are tried as well. */
static void* hooked(const char* name, const void* first, const void* second) {
  void* function = dlsym(RTLD_NEXT, name);
  if (function == NULL) function = symbol_near(first, name);
  return function != NULL ? function : symbol_near(second, name);
}

static void load_plugin(void) {
  Dl_info self;
  char path[PATH_MAX];
  dladdr((const void*)&plugin, &self);
  const char* name = strrchr(self.dli_fname, '/');
  const int folder = name != NULL ? (int)(name + 1 - self.dli_fname) : 0;
  snprintf(path, sizeof path, "%.*s%s", folder, self.dli_fname, QUANTJIT_PLUGIN_FILE);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  plugin = library != NULL ? dlsym(library, "quantjit_llama_entries") : NULL;
  if (plugin != NULL) return;
  char line[kLineBytes];
  snprintf(line, sizeof line, "not attached, because the plug-in did not load: %s", dlerror());
  say(line);
}

static void begin_load(void* registry) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  is_explained = 1;
  pthread_once(&once, load_plugin);
  if (plugin != NULL) plugin->begin_load(library_holding(registry), registry, numa, say);
}

static void note_numa(int strategy) {
  numa = (struct QuantjitNuma){strategy, sched_getcpu()};
  real_numa_init(strategy);
}

__attribute__((visibility("default"))) void* ggml_backend_reg_get_proc_address(void* registry,
                                                                               const char* name) {
  const Lookup real = (Lookup)hooked(__func__, registry, __builtin_return_address(0));
  if (real == NULL) return NULL;
  last_registry = registry;
  repeat_missed_lines();

  void* found = real(registry, name);
  if (strcmp(name, "ggml_backend_dev_get_extra_bufts") == 0) {
    wanted_extra_types = 1;
    if (found != NULL) begin_load(registry);
  } else if (strcmp(name, "ggml_backend_cpu_numa_init") == 0 && found != NULL) {
    real_numa_init = (void (*)(int))found;
    return (void*)note_numa;
  } else if (strcmp(name, "ggml_backend_set_n_threads") == 0) {
    if (plugin != NULL) plugin->end_loads();
  } else if (strcmp(name, "ggml_backend_rpc_start_server") == 0) {
    is_explained = 1;
    say("not attached, because an RPC server offers its weights to no plug-in; it runs as usual");
  }
  return found;
}

__attribute__((visibility("default"))) void ggml_backend_buffer_set_usage(void* buffer, int usage) {
  /* A buffer that is made of others passes the call on to them. */
  static _Thread_local int depth;
  const SetUsage real = (SetUsage)hooked(__func__, __builtin_return_address(0), last_registry);
  if (real == NULL) return;
  ++depth;
  real(buffer, usage);
  if (--depth != 0 || usage != kWeightsUsage) return;
  saw_weights = 1;
  if (plugin != NULL) plugin->note_weights(buffer, (const void*)real);
}

static const char* reason_for_absence(void) {
  if (!saw_weights) return "it loaded no model through llama.cpp's shared libraries";
  if (last_registry != NULL && !wanted_extra_types)
    return "it loaded no model with repacking on; leave out --no-repack, if you gave it";
  return "its ggml is too old to have extra buffer types, or is a fork without them; use a current "
         "llama.cpp";
}

__attribute__((destructor)) static void explain_absence(void) {
  repeat_missed_lines();
  const char* launched = getenv(QUANTJIT_LAUNCHED_VARIABLE);
  if (is_explained || launched == NULL || strtol(launched, NULL, 10) != getpid()) return;
  fprintf(stderr, "quantjit: never attached to %s itself, because %s\n",
          program_invocation_short_name, reason_for_absence());
}
