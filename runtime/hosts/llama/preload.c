/* The library that quantjit-run preloads. It waits for llama.cpp to ask the CPU backend for its
 * extra buffer types, which it does before it places a weight, however the backend was loaded.
 *
 * It needs libc alone, so it brings no second C++ runtime or other library into a process. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "entry.h"

typedef void* (*Lookup)(void* registry, const char* name);

static const char kHooked[] = "ggml_backend_reg_get_proc_address";
static atomic_bool saw_ggml;
static atomic_bool was_asked;

/* The handle is never closed, as the plug-in keeps pointers into the library. */
static void* library_holding(const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

static Lookup lookup_near(const void* address) {
  void* library = library_holding(address);
  return library != NULL ? (Lookup)dlsym(library, kHooked) : NULL;
}

static void attach(void* registry) {
  Dl_info self;
  char path[PATH_MAX];
  dladdr(kHooked, &self);
  const char* name = strrchr(self.dli_fname, '/');
  const int folder = name != NULL ? (int)(name + 1 - self.dli_fname) : 0;
  snprintf(path, sizeof path, "%.*s%s", folder, self.dli_fname, QUANTJIT_PLUGIN_FILE);
  void* plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* entry = plugin != NULL ? dlsym(plugin, "quantjit_llama_attach") : NULL;
  if (entry == NULL) {
    fprintf(stderr, "quantjit: not attached, because the plug-in did not load: %s\n", dlerror());
    return;
  }
  ((void (*)(void*, void*))entry)(library_holding(registry), registry);
}

__attribute__((visibility("default"))) void* ggml_backend_reg_get_proc_address(void* registry,
                                                                               const char* name) {
  /* Python loads libraries privately, where RTLD_NEXT does not look. */
  Lookup real = (Lookup)dlsym(RTLD_NEXT, kHooked);
  if (real == NULL) real = lookup_near(registry);
  if (real == NULL) real = lookup_near(__builtin_return_address(0));
  if (real == NULL) return NULL;

  saw_ggml = 1;
  void* found = real(registry, name);
  if (found != NULL && strcmp(name, "ggml_backend_dev_get_extra_bufts") == 0) {
    was_asked = 1;
    attach(registry);
  }
  return found;
}

__attribute__((destructor)) static void explain_absence(void) {
  const char* launched = getenv(QUANTJIT_LAUNCHED_VARIABLE);
  if (was_asked || launched == NULL || strtol(launched, NULL, 10) != getpid()) return;
  fprintf(stderr, "quantjit: never attached to %s itself, because %s\n",
          program_invocation_short_name,
          saw_ggml ? "it loaded no model with repacking on; leave out --no-repack"
                   : "it loaded no model through llama.cpp's shared libraries");
}
