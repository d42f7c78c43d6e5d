// ggml's functions, by their names and in its tables.
#pragma once

#include <utility>
#include "runtime/system/libraries.hpp"

namespace quantjit::llama {

using qj::function_in;

// Returns the function that was in the slot.
template <class Function>
Function* swap_in(void** slot, Function* function) {
  return reinterpret_cast<Function*>(std::exchange(*slot, reinterpret_cast<void*>(function)));
}

// The slot of `table` that one of ggml's functions calls, when it is given that table.
void** slot_called_by(void* function, void* table);

}  // namespace quantjit::llama
