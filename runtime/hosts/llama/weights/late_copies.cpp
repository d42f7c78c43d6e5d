#include "weights/late_copies.hpp"

#include "runtime/system/pages.hpp"
#include "weights/memory_budget.hpp"

namespace quantjit::llama {
namespace {

constexpr std::uint64_t kBytesForEachThread = 64 << 20;

LateCopies* only_late_copies = nullptr;  // ggml's callbacks carry no state

}  // namespace

LateCopies::LateCopies(const Host& host, Packers packers) : host_(host), packers_(packers) {
  only_late_copies = this;
}

bool LateCopies::enlist(const Format& format, const Tensor& weights) {
  const std::scoped_lock lock(mutex_);
  if (!buffers_.contains(weights.buffer)) {
    const auto* start = static_cast<const std::byte*>(host_.context_of(weights.buffer));
    if (qj::file_mapping_of({start, host_.size_of(weights.buffer)}) == nullptr) return false;
    auto& own = buffers_[weights.buffer];
    own = swap_in(host_.slot_of(weights.buffer, buffer_slot::free_buffer), free_with_copies);
  }
  copies_.try_emplace(weights.data, Copy{format, weights});
  has_work_ = true;
  return true;
}

void LateCopies::free_with_copies(Words buffer) {
  LateCopies& all = *only_late_copies;
  std::unique_lock lock(all.mutex_);
  std::erase_if(all.copies_,
                [&](const auto& entry) { return entry.second.tensor.buffer == buffer; });
  const auto own = all.buffers_.extract(buffer);
  lock.unlock();
  if (own.mapped() != nullptr) own.mapped()(buffer);
}

std::optional<AnyWeights> LateCopies::find(const Tensor& weights) {
  const std::scoped_lock lock(mutex_);
  const auto found = copies_.find(weights.data);
  if (found == copies_.end()) return {};
  const auto& [format, tensor, pages, weight] = found->second;
  if (!weight || tensor.type != weights.type || tensor.counts != weights.counts) return {};
  return weight->served();
}

void LateCopies::make_some() {
  if (!has_work_.exchange(false) || mappings_are_limited()) return;
  const std::scoped_lock lock(mutex_);
  // What has been copied no longer counts as free, so the quarter that is kept must be of all.
  std::uint64_t held = 0;
  std::uint64_t needed = 0;
  for (const auto& [bytes, copy] : copies_)
    (copy.weight ? held : needed) += host_.bytes_of(copy.tensor);
  if (held + needed > measure_budget(held).bytes) return;
  std::uint64_t made = 0;
  for (auto& [bytes, copy] : copies_) {
    if (copy.weight) continue;
    if (made >= kBytesForEachThread * packers_.threads) {
      has_work_ = true;
      break;
    }
    made += make(copy);
  }
  ++weight_changes;
}

std::uint64_t LateCopies::make(Copy& copy) {
  const std::uint64_t bytes = copy.format.packed_size(Order::panel, shape_of(copy.tensor));
  copy.pages = bytes >= qj::kHugePage ? qj::map_aligned_pages(bytes) : qj::map_pages(bytes);
  if (!copy.pages) throw std::bad_alloc();
  qj::advise_pages({copy.pages.get(), bytes / qj::kHugePage * qj::kHugePage});
  auto weight = std::make_unique<Weight>(copy.format, copy.tensor, copy.pages.get(), packers_);
  weight->store_whole(copy.tensor.data);
  copy.weight = std::move(weight);
  return bytes;
}

}  // namespace quantjit::llama
