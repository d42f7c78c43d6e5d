/* A STAND-IN for a machine that tests may not set up. Preloaded, it opens the files of /proc and
 * /sys from under $FAKE_ROOT, wherever that has them, and hides the real cgroups. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* C++ streams open their files with one of these two, whose parameters have reserved names. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
FILE* fopen64(const char* path, const char* mode) {
  FILE* (*real)(const char*, const char*) = dlsym(RTLD_NEXT, "fopen64");
  char fake[PATH_MAX];
  snprintf(fake, sizeof fake, "%s%s", getenv("FAKE_ROOT"), path);
  return real(access(fake, R_OK) == 0 || strstr(path, "cgroup") != NULL ? fake : path, mode);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
FILE* fopen(const char* path, const char* mode) { return fopen64(path, mode); }
