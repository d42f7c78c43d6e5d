/* The part of the preloaded library that lets the plug-in open files with types that ggml lacks,
 * and keeps their tensors from any code that would misread them. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "attach/hook.h"

typedef struct QuantjitGgufParameters Parameters;
typedef void* (*OpenPath)(const char* path, Parameters parameters);
typedef void* (*OpenStream)(FILE* stream, Parameters parameters);
typedef bool (*TakeGraph)(void* scheduler, void* graph);
typedef void (*AddTensor)(void* file, const void* tensor);
typedef bool (*Validate)(int type, const void* data, size_t size);
typedef size_t (*Measure)(void* context, void* buffer_type);
typedef int (*Lock)(const void* address, size_t size);

/* ggml opens a path by opening a stream. */
static _Thread_local bool is_opening;

static bool opens_foreign(const char* path, Parameters parameters, const void* caller,
                          void** result) {
  const OpenPath open = (OpenPath)in_ggml("gguf_init_from_file", caller);
  if (open == NULL || path == NULL || load_plugin() == NULL) return false;
  const struct QuantjitOpening opening = {path,          parameters,
                                          open,          library_holding((const void*)open),
                                          caller,        library_holding(caller),
                                          attach_unasked};
  return opening.ggml != NULL && loaded_plugin()->open_file(&opening, result);
}

STANDS_IN void* gguf_init_from_file(const char* path, Parameters parameters) {
  const OpenPath real = (OpenPath)in_ggml(__func__, CALLER);
  if (real == NULL) return NULL;
  void* result = NULL;
  is_opening = true;
  if (!opens_foreign(path, parameters, CALLER, &result)) result = real(path, parameters);
  is_opening = false;
  return result;
}

STANDS_IN void* gguf_init_from_file_ptr(FILE* stream, Parameters parameters) {
  const OpenStream real = (OpenStream)in_ggml(__func__, CALLER);
  if (real == NULL) return NULL;
  if (is_opening || stream == NULL || ftell(stream) != 0) return real(stream, parameters);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(stream));
  void* result = NULL;
  is_opening = true;
  if (!opens_foreign(path, parameters, CALLER, &result)) result = real(stream, parameters);
  is_opening = false;
  return result;
}

static bool take_graph(const char* name, const void* caller, void* scheduler, void* graph) {
  const TakeGraph real = (TakeGraph)in_ggml(name, caller);
  return real != NULL &&
         (loaded_plugin() == NULL || loaded_plugin()->can_compute(scheduler, graph)) &&
         real(scheduler, graph);
}

STANDS_IN bool ggml_backend_sched_reserve(void* scheduler, void* graph) {
  return take_graph(__func__, CALLER, scheduler, graph);
}

STANDS_IN bool ggml_backend_sched_alloc_graph(void* scheduler, void* graph) {
  return take_graph(__func__, CALLER, scheduler, graph);
}

/* It has no way to fail, and the program would go on to write placeholders. */
STANDS_IN void gguf_add_tensor(void* file, const void* tensor) {
  const AddTensor real = (AddTensor)in_ggml(__func__, CALLER);
  if (real == NULL || (loaded_plugin() != NULL && !loaded_plugin()->can_save(tensor)))
    exit(EXIT_FAILURE);
  real(file, tensor);
}

STANDS_IN bool ggml_validate_row_data(int type, const void* data, size_t size) {
  if (loaded_plugin() != NULL && !loaded_plugin()->can_validate(type)) return true;
  const Validate real = (Validate)in_ggml(__func__, CALLER);
  return real != NULL && real(type, data, size);
}

STANDS_IN size_t ggml_backend_alloc_ctx_tensors_from_buft_size(void* context, void* buffer_type) {
  const Measure real = (Measure)in_ggml(__func__, CALLER);
  if (real == NULL) return 0;
  return real(context, buffer_type) +
         (loaded_plugin() != NULL ? loaded_plugin()->unseen_bytes(context, buffer_type) : 0);
}

STANDS_IN int mlock(const void* address, size_t size) {
  const int status = ((Lock)dlsym(RTLD_NEXT, __func__))(address, size);
  if (status == 0 && loaded_plugin() != NULL) loaded_plugin()->note_lock();
  return status;
}
