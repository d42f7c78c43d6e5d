// A hash set that nothing ever leaves, so that readers follow atomic pointers and take no lock.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

namespace qj {

template <class Item, std::size_t kBuckets>
class GrowingSet {
 public:
  GrowingSet() = default;
  GrowingSet(const GrowingSet&) = delete;
  GrowingSet& operator=(const GrowingSet&) = delete;
  ~GrowingSet() {
    for (Node* node : buckets_) {
      while (node != nullptr) delete std::exchange(node, node->next);
    }
  }

  // The item that `matches`. If there is none, it adds the result of make().
  Item& find_or_add(std::size_t hash, const auto& matches, const auto& make) {
    std::atomic<Node*>& bucket = buckets_[hash % kBuckets];
    std::unique_ptr<Node> fresh;
    Node* head = bucket.load(std::memory_order_acquire);
    do {
      for (Node* node = head; node != nullptr; node = node->next) {
        if (matches(node->item)) return node->item;
      }
      if (!fresh) fresh.reset(new Node{make()});
      fresh->next = head;
    } while (!bucket.compare_exchange_weak(head, fresh.get()));
    return fresh.release()->item;
  }

 private:
  struct Node {
    Item item;
    Node* next = nullptr;
  };

  std::array<std::atomic<Node*>, kBuckets> buckets_{};
};

}  // namespace qj
