/* Lines for the user. A host may redirect stderr while it loads a model, as llama-cpp-python does,
 * so a line written meanwhile is written again once stderr is what the process started with. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "attach/hook.h"

static struct stat first_stderr;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static char missed[8192];        /* the earliest lines, which name the cause */
static _Atomic(pid_t) missed_by; /* so that a forked child does not repeat them too */

__attribute__((constructor)) static void remember_stderr(void) {
  fstat(STDERR_FILENO, &first_stderr);
}

static bool is_redirected(void) {
  struct stat now;
  return fstat(STDERR_FILENO, &now) != 0 || now.st_dev != first_stderr.st_dev ||
         now.st_ino != first_stderr.st_ino;
}

void repeat_missed_lines(void) {
  if (missed_by == 0 || missed_by != getpid() || is_redirected()) return;
  pthread_mutex_lock(&mutex);
  fputs(missed, stderr);
  missed_by = 0;
  missed[0] = '\0';
  pthread_mutex_unlock(&mutex);
}

void say(const char* line) {
  repeat_missed_lines();
  fprintf(stderr, "quantjit: %s\n", line);
  if (!is_redirected()) return;
  pthread_mutex_lock(&mutex);
  const size_t used = missed_by == getpid() ? strlen(missed) : 0;
  const size_t room = sizeof missed - used;
  if ((size_t)snprintf(missed + used, room, "quantjit: %s\n", line) >= room) missed[used] = '\0';
  missed_by = getpid();
  pthread_mutex_unlock(&mutex);
}
