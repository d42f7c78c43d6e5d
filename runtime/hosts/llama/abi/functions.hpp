// ggml's functions, by their names and in its tables.
#pragma once

#include <dlfcn.h>

#include <utility>

namespace quantjit::llama {

// Null if the dlopen handle `library` has none of that name.
template <class Function>
Function* function_in(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

// Returns the function that was in the slot.
template <class Function>
Function* swap_in(void** slot, Function* function) {
  return reinterpret_cast<Function*>(std::exchange(*slot, reinterpret_cast<void*>(function)));
}

}  // namespace quantjit::llama
