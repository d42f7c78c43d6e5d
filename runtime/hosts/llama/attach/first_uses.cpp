#include "attach/first_uses.hpp"

#include <map>
#include <mutex>
#include <unordered_set>

namespace quantjit::llama {
namespace {

struct UsedBuffer {
  void (*free)(Words buffer) = nullptr;  // its own way, if it has one
  bool is_on_cpu = false;                // of the others, the CPU hears only now and then
  std::unordered_set<const std::byte*> weights;
};

// ggml's callbacks carry no state.
std::mutex uses_mutex;
std::map<Words, UsedBuffer>& used_buffers = *new std::map<Words, UsedBuffer>;

void forget_uses(Words buffer) {
  std::unique_lock lock(uses_mutex);
  const auto used = used_buffers.extract(buffer);
  lock.unlock();
  if (used.mapped().free != nullptr) used.mapped().free(buffer);
}

void note_use(Plugin& shared, const Tensor* tensor) {
  if (tensor == nullptr || tensor->data == nullptr || tensor->buffer == nullptr ||
      !tensor->is_leaf() || !shared.host.holds_weights(tensor->buffer))
    return;
  const std::scoped_lock lock(uses_mutex);
  const auto [entry, is_new] = used_buffers.try_emplace(tensor->buffer);
  UsedBuffer& used = entry->second;
  if (is_new) {
    used.free = swap_in(shared.host.slot_of(tensor->buffer, buffer_slot::free_buffer), forget_uses);
    used.is_on_cpu = shared.host.is_on_cpu(tensor->buffer);
  }
  if (used.is_on_cpu && used.weights.insert(tensor->data).second)
    shared.loads.note_first_use(*tensor);
}

}  // namespace

void note_first_uses(Plugin& shared, const Tensor& op) {
  note_use(shared, &op);
  for (const Tensor* source : op.sources) note_use(shared, source);
}

}  // namespace quantjit::llama
