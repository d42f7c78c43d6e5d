#include "abi/functions.hpp"

#include "abi/layouts.hpp"

namespace quantjit::llama {
namespace {

thread_local int called_slot = 0;

template <int slot>
void* tell_slot() {
  called_slot = slot;
  return nullptr;
}

}  // namespace

// ggml shows the slot: it is given a table whose every function tells its own number.
void** slot_called_by(void* function, void* table) {
  Table probe = []<int... slots>(std::integer_sequence<int, slots...>) {
    return Table{reinterpret_cast<void*>(&tell_slot<slots>)...};
  }
  (std::make_integer_sequence<int, Table().size()>());
  reinterpret_cast<void (*)(void**, void**)>(function)(probe.data(), probe.data());
  return static_cast<void**>(table) + called_slot;
}

}  // namespace quantjit::llama
