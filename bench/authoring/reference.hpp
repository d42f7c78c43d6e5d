// The values that an author's own decoder gave, and how close a descriptor must come to them.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/settings.hpp"

namespace jitbench {

class Reference {
 public:
  // Each value may be off by `tolerance` times the largest finite magnitude of its group.
  Reference(std::vector<float> values, std::size_t group, double tolerance);
  // Allows for a decoder that rounds in other places.
  static Reference for_format(const Format& format, std::vector<float> values);
  static std::string tolerance_text(const Format& format);

  const std::vector<float>& values() const { return values_; }
  bool accepts(std::size_t index, float value) const;
  std::optional<std::size_t> first_mismatch(std::span<const float> decoded) const;
  bool matches(std::span<const float> decoded) const { return !first_mismatch(decoded); }

 private:
  std::vector<float> values_;
  std::size_t group_;
  std::vector<double> allowed_;  // by group
};

}  // namespace jitbench
