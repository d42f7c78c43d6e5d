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
  Item& find_or_add(std::size_t hash, auto matches, auto make) {
    std::atomic<Node*>& bucket = buckets_[hash % kBuckets];
    Item* found = find(bucket.load(std::memory_order_acquire), matches);
    return found != nullptr ? *found : add(bucket, matches, make);
  }

 private:
  struct Node {
    Item item;
    Node* next = nullptr;
  };

  static Item* find(Node* node, const auto& matches) {
    while (node != nullptr && !matches(node->item)) node = node->next;
    return node != nullptr ? &node->item : nullptr;
  }

  // Apart, since its frame would slow every warm look-up.
  [[gnu::noinline, gnu::cold]] static Item& add(std::atomic<Node*>& bucket, auto matches,
                                                auto make) {
    std::unique_ptr<Node> fresh(new Node{make(), bucket.load()});
    do {
      if (Item* rival = find(fresh->next, matches)) return *rival;
    } while (!bucket.compare_exchange_weak(fresh->next, fresh.get()));
    return fresh.release()->item;
  }

  std::array<std::atomic<Node*>, kBuckets> buckets_{};
};

}  // namespace qj
