// Panels for weights that are served in place at first, so that the first token comes no later for
// them. They are made a few at a time, between generated tokens.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "abi/host.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {

inline constexpr const char* kCopiedLate =
    "their copies are made after the first token, if memory allows";

class LateCopies {
 public:
  LateCopies(const Host& host, Packers packers);

  // Returns whether the weight can get one: only in a read-only file are its bytes sure to stay.
  bool enlist(const Format& format, const Tensor& weights);
  // Its panels, if it has got them.
  std::optional<AnyWeights> find(const Tensor& weights);
  // Takes some tens of milliseconds, unless all are done.
  void make_some();

 private:
  struct Copy {
    Format format;
    Tensor tensor;
    std::shared_ptr<std::byte> pages;
    std::unique_ptr<Weight> weight;
  };

  static void free_with_copies(Words buffer);
  std::uint64_t make(Copy& copy);

  const Host& host_;
  Packers packers_;
  std::mutex mutex_;
  std::map<const std::byte*, Copy> copies_;   // by their plain bytes
  std::map<Words, void (*)(Words)> buffers_;  // with their own way to be freed, or null
  std::atomic<bool> has_work_ = false;
};

}  // namespace quantjit::llama
