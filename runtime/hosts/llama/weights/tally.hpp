// What became of one model's weights.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace quantjit::llama {

// Of two copies of a tensor, the one that is multiplied comes later in this list.
enum class Service { in_place, left, prepacked };

struct Outcome {
  std::string name;         // may be empty
  std::string description;  // the name, or else the type and shape
  std::uint64_t bytes = 0;
  Service service = Service::left;
  std::string reason;  // why it is not prepacked
};

class Tally {
 public:
  void add(Outcome outcome);
  // Those of its matrices that are multiplied.
  std::vector<Outcome> matrices() const;

 private:
  std::map<std::string, Outcome> named_;
  std::vector<Outcome> nameless_;
};

// The share of each service, with the main reasons.
std::string summary_of(const std::vector<Outcome>& matrices);

}  // namespace quantjit::llama
