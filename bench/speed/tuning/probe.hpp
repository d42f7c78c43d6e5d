// The work on which the search times its candidates.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "speed/timing/weight_copies.hpp"
#include "speed/tuning/subject.hpp"

namespace jitbench {

class Probe {
 public:
  virtual ~Probe() = default;

  virtual void run(const Context& context) = 0;
  // Runs, and returns all that it computed.
  std::vector<float> outputs(const Context& context);
  // The mode of the last sums, which tells how far results may differ.
  virtual Activations served_mode(const Context& context) const = 0;

 protected:
  std::vector<float> y_;
};

// One matrix of each of a subject's shapes, like a layer of a model, and enough copies of that
// layer to keep it out of the caches.
struct Layers {
  Layers(const Subject& subject, Order order);

  std::vector<WeightCopies> matrices;
  std::size_t turns = 0;
};

// Makes each probe on first use.
class Probes {
 public:
  Probes(const Subject& subject, Activations mode) : subject_(subject), mode_(mode) {}

  // For `m` rows or tokens, cut to about `most_work` multiplications.
  Probe& get(Order order, std::uint64_t m, std::uint64_t most_work);

 private:
  const Subject& subject_;
  Activations mode_;
  std::map<Order, Layers> layers_;
  std::map<std::tuple<Order, std::uint64_t, std::uint64_t>, std::unique_ptr<Probe>> probes_;
};

}  // namespace jitbench
