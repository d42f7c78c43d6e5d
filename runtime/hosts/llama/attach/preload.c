/* The library that quantjit-run preloads. It attaches the plug-in at the first sign of a model:
 * when a program asks for the CPU backend's extra buffer types, places a tensor, or starts an RPC
 * server. It then tells the plug-in how each load goes on.
 *
 * It needs libc alone, so it brings no second C++ runtime or other library into a process. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "attach/hook.h"

typedef void* (*Lookup)(void* registry, const char* name);
typedef void* (*FindRegistry)(const char* name);
typedef int (*Place)(void* buffer, void* tensor, void* address);
typedef int (*Compute)(void* graph, void* plan);
typedef void (*SetUsage)(void* buffer, int usage);

enum { kFailure = -1, kWeightsUsage = 1, kLineBytes = 1024 };
static const char kExtraTypes[] = "ggml_backend_dev_get_extra_bufts";

static _Atomic(const struct QuantjitLlamaEntries*) plugin;
static _Atomic(const void*) last_found; /* an address in ggml */
static _Atomic(void*) cpu_registry;
static atomic_bool saw_tensors;
static atomic_bool is_explained;
static void (*real_numa_init)(int strategy);
static struct QuantjitNuma numa;

void* library_holding(const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

static void* symbol_near(const void* address, const char* name) {
  void* library = library_holding(address);
  return library != NULL ? dlsym(library, name) : NULL;
}

void* in_ggml(const char* name, const void* user) {
  void* function = dlsym(RTLD_NEXT, name);
  if (function == NULL) function = symbol_near(user, name);
  if (function == NULL) function = symbol_near(last_found, name);
  if (function != NULL) last_found = function;
  return function;
}

static void end_if_required(void) {
  const char* required = getenv(QUANTJIT_REQUIRE_VARIABLE);
  if (required == NULL || *required == '\0' || strcmp(required, "0") == 0) return;
  say(QUANTJIT_REQUIRE_MESSAGE);
  fflush(NULL);
  _exit(EXIT_FAILURE);
}

static void open_plugin(void) {
  Dl_info self;
  char path[PATH_MAX];
  dladdr((const void*)&plugin, &self);
  const char* name = strrchr(self.dli_fname, '/');
  const int folder = name != NULL ? (int)(name + 1 - self.dli_fname) : 0;
  snprintf(path, sizeof path, "%.*s%s", folder, self.dli_fname, QUANTJIT_PLUGIN_FILE);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  const struct QuantjitLlamaEntries* entries =
      library != NULL ? dlsym(library, "quantjit_llama_entries") : NULL;
  if (entries != NULL) {
    entries->print_with(say);
    plugin = entries;
    return;
  }
  char line[kLineBytes];
  snprintf(line, sizeof line, "not attached, because the plug-in did not load: %s", dlerror());
  say(line);
  end_if_required();
}

const struct QuantjitLlamaEntries* loaded_plugin(void) { return plugin; }

const struct QuantjitLlamaEntries* load_plugin(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_plugin);
  return plugin;
}

/* NULL if the launched process has ended, or has put another file in its place. */
static const char* mark_path(void) {
  static const char kTarget[] = "/memfd:" QUANTJIT_MARK_NAME " (deleted)";
  const char* path = getenv(QUANTJIT_MARK_VARIABLE);
  char target[sizeof kTarget + 1] = "";
  if (path == NULL || readlink(path, target, sizeof kTarget) < 0) return NULL;
  return strcmp(target, kTarget) == 0 ? path : NULL;
}

/* From then on, the launched process has nothing to explain. */
static bool leave_mark(void) {
  const char* path = mark_path();
  return path != NULL && truncate(path, 1) == 0;
}

static void attach(void* registry) {
  if (!atomic_exchange(&is_explained, 1)) leave_mark();
  if (load_plugin() != NULL) plugin->attach(library_holding(registry), registry, numa);
}

void attach_unasked(const void* user) {
  if (is_explained) return;
  void* registry = cpu_registry;
  if (registry == NULL) {
    const FindRegistry find = (FindRegistry)in_ggml("ggml_backend_reg_by_name", user);
    if (find != NULL) registry = find("CPU");
  }
  const Lookup look_up = (Lookup)in_ggml("ggml_backend_reg_get_proc_address", user);
  if (registry != NULL && look_up != NULL && look_up(registry, kExtraTypes) != NULL)
    attach(registry);
}

static void note_numa(int strategy) {
  numa = (struct QuantjitNuma){strategy, sched_getcpu()};
  real_numa_init(strategy);
}

STANDS_IN void* ggml_backend_reg_get_proc_address(void* registry, const char* name) {
  Lookup real = (Lookup)in_ggml(__func__, registry);
  if (real == NULL) real = (Lookup)in_ggml(__func__, CALLER);
  if (real == NULL) return NULL;
  repeat_missed_lines();
  if (!is_explained && real(registry, kExtraTypes) != NULL) cpu_registry = registry;

  void* found = real(registry, name);
  if (strcmp(name, kExtraTypes) == 0 && found != NULL) {
    attach(registry);
    if (plugin != NULL) plugin->begin_load();
    return real(registry, name);
  }
  if (strcmp(name, "ggml_backend_cpu_numa_init") == 0 && found != NULL) {
    real_numa_init = (void (*)(int))found;
    return (void*)note_numa;
  }
  if (strcmp(name, "ggml_backend_set_n_threads") == 0) {
    if (plugin != NULL) plugin->end_loads();
  } else if (strcmp(name, "ggml_backend_rpc_start_server") == 0) {
    attach_unasked(CALLER);
    if (plugin != NULL) plugin->watch_server();
  }
  return found;
}

STANDS_IN int ggml_backend_tensor_alloc(void* buffer, void* tensor, void* address) {
  /* Every node of a new graph comes this way, from one caller. */
  static _Thread_local const void* caller;
  static _Thread_local Place real;
  if (caller != CALLER) {
    caller = CALLER;
    real = (Place)in_ggml(__func__, caller);
    saw_tensors = 1;
    attach_unasked(caller);
  }
  if (real == NULL) {
    say("cannot find the ggml that this program calls; run it without quantjit-run");
    return kFailure;
  }
  const int status = real(buffer, tensor, address);
  if (plugin == NULL || status != 0) return status;
  return plugin->note_tensor(tensor, (const void*)real) ? 0 : kFailure;
}

STANDS_IN void ggml_backend_buffer_set_usage(void* buffer, int usage) {
  const SetUsage real = (SetUsage)in_ggml(__func__, CALLER);
  if (real == NULL) return;
  real(buffer, usage);
  if (usage != kWeightsUsage) return;
  saw_tensors = 1;
  attach_unasked(CALLER);
  if (plugin != NULL) plugin->note_weights(buffer, (const void*)real);
}

STANDS_IN int ggml_graph_compute(void* graph, void* plan) {
  /* A search may need memory, which this may be called without. */
  static _Thread_local const void* caller;
  static _Thread_local Compute real;
  if (caller != CALLER || real == NULL) {
    caller = CALLER;
    real = (Compute)in_ggml(__func__, caller);
  }
  if (real == NULL) return kFailure;
  return plugin != NULL ? plugin->compute_graph(real, graph, plan) : real(graph, plan);
}

static int is_ggml(struct dl_phdr_info* library, size_t size, void* unused) {
  (void)size;
  (void)unused;
  return strstr(library->dlpi_name, "/libggml") != NULL;
}

/* A program that fails, or has ggml but gives it no work, has not missed the plug-in. */
static void explain_absence(int status, void* unused) {
  (void)unused;
  repeat_missed_lines();
  if (is_explained) return;
  if (!saw_tensors && dl_iterate_phdr(is_ggml, NULL) != 0) {
    leave_mark();
    return;
  }
  const char* launched = getenv(QUANTJIT_LAUNCHED_VARIABLE);
  if (launched == NULL || strtol(launched, NULL, 10) != getpid()) return;
  const char* path = mark_path();
  struct stat mark;
  if (!saw_tensors &&
      (status != 0 || (path != NULL && stat(path, &mark) == 0 && mark.st_size != 0)))
    return;
  fprintf(stderr, "quantjit: never attached to %s, because %s\n", program_invocation_short_name,
          saw_tensors
              ? "its ggml is too old to have extra buffer types, or is a fork without them; "
                "use a current llama.cpp"
              : "it loaded no model through llama.cpp's shared libraries");
  end_if_required();
}

__attribute__((constructor)) static void await_exit(void) { on_exit(explain_absence, NULL); }
