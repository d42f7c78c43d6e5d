// Guesses why a descriptor's values are not the reference's. A cause is named only if it accounts
// for every value.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "authoring/reading.hpp"
#include "authoring/reference.hpp"

namespace jitbench {

class Diagnosis {
 public:
  Diagnosis(const Reading& reading, const std::vector<float>& decoded, const Reference& reference);

  // With the fix, in lines of text; empty if it cannot tell.
  std::string likely_cause() const;
  // A transform spreads one wrong value over its group; this finds the value.
  std::optional<std::size_t> first_wrong_before_transform() const;

 private:
  std::string constant_factor() const;
  std::string wrong_transform() const;
  std::string missing_transform(std::size_t group) const;
  std::size_t rotation_group() const;

  const Reading& reading_;
  const std::vector<float>& decoded_;
  const Reference& reference_;
  // The two above, with the descriptor's transform undone.
  std::vector<float> stored_;
  Reference stored_reference_;
};

}  // namespace jitbench
