// The work on which the search times its candidates.
#pragma once

#include <cstdint>
#include <vector>

#include "speed/timing/weight_copies.hpp"
#include "speed/tuning/subject.hpp"

namespace jitbench {

// One matrix of each of a subject's shapes, like a layer of a model, and enough copies of that
// layer to keep it out of the caches.
class Layers {
 public:
  Layers(const Subject& subject, Order order);

  const std::vector<WeightCopies>& matrices() const { return matrices_; }
  // The index of the copy that was used longest ago.
  std::size_t take_turn() { return turns_++ % matrices_.front().all().size(); }

 private:
  std::vector<WeightCopies> matrices_;
  std::size_t turns_ = 0;
};

// Multiplies `m` rows by each matrix of a layer, cut to about `most_work` multiplications in all.
class Probe {
 public:
  Probe(Layers& layers, Activations mode, std::uint64_t m, std::uint64_t most_work);

  void run(const Context& context);
  // Runs, and returns the outputs of all the products.
  std::vector<float> outputs(const Context& context);
  Activations served_mode(const Context& context) const;

 private:
  Layers* layers_;
  Activations mode_;
  std::uint64_t m_;
  std::vector<std::uint64_t> rows_;  // used of each matrix
  std::vector<float> x_;
  std::vector<float> y_;
};

}  // namespace jitbench
