#include "attach/rpc_server.hpp"

#include <set>

#include "runtime/system/pages.hpp"

namespace quantjit::llama {
namespace {

// ggml's callbacks carry no state.
Plugin* server = nullptr;
Words (*allocate_plain)(Words type, std::size_t size) = nullptr;
void (*free_plain)(Words buffer) = nullptr;
void (*set_plain)(Words buffer, Tensor* tensor, const void* bytes, std::size_t offset,
                  std::size_t size) = nullptr;

std::mutex mutex;
std::set<Words>& weight_buffers = *new std::set<Words>;

void receive(Words buffer, Tensor* tensor, const void* bytes, std::size_t offset,
             std::size_t size) {
  // The protocol does not say which buffers hold weights.
  if (offset == 0 && tensor->label().ends_with(".weight")) {
    server->attempt("count a tensor", [&] {
      const std::scoped_lock lock(mutex);
      if (weight_buffers.insert(buffer).second) {
        const std::size_t buffer_bytes = server->host.size_of(buffer);
        qj::advise_pages({static_cast<std::byte*>(server->host.context_of(buffer)), buffer_bytes},
                         buffer_bytes);
      }
      server->loads.note_received(*tensor);
    });
  }
  set_plain(buffer, tensor, bytes, offset, size);
}

void release(Words buffer) {
  server->attempt("sum up a client", [&] {
    const std::scoped_lock lock(mutex);
    if (weight_buffers.erase(buffer) == 0 || !weight_buffers.empty()) return;
    server->loads.end();
    server->summarize();
  });
  free_plain(buffer);
}

Words allocate_watched(Words type, std::size_t size) {
  Words buffer = allocate_plain(type, size);
  if (buffer == nullptr) return nullptr;
  const std::scoped_lock lock(mutex);
  free_plain = swap_in(server->host.slot_of(buffer, buffer_slot::free_buffer), release);
  set_plain = swap_in(server->host.slot_of(buffer, buffer_slot::set_tensor), receive);
  return buffer;
}

}  // namespace

void watch_clients(Plugin& shared) {
  if (std::exchange(server, &shared) != nullptr) return;
  allocate_plain =
      swap_in(shared.host.slot_of(shared.host.plain_buffer_type(), type_slot::alloc_buffer),
              allocate_watched);
}

}  // namespace quantjit::llama
