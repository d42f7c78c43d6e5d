// What quantjit and its peers have in common when they are timed on the same product.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "io/settings.hpp"
#include "speed/timing/memory.hpp"
#include "speed/timing/result.hpp"

namespace jitbench {

struct Workload {
  AnyWeights weights;
  std::uint64_t m;
  std::span<const float> x;
  std::uint64_t threads;
  bool in_cache;

  // How many copies of the weights to cycle through, if each takes `weight_bytes`.
  std::uint64_t copies(std::uint64_t weight_bytes) const;
};

class Contender {
 public:
  virtual ~Contender() = default;

  // One product, from f32 activations, on the copy of the weights that was used longest ago.
  void run() {
    multiply(next_copy_);
    if (++next_copy_ == method_.copies) next_copy_ = 0;
  }
  virtual std::span<const float> output() const = 0;
  const Method& method() const { return method_; }

 protected:
  Method method_;

 private:
  virtual void multiply(std::size_t copy) = 0;

  std::size_t next_copy_ = 0;
};

double relative_rms_difference(std::span<const float> actual, std::span<const float> expected);

}  // namespace jitbench
