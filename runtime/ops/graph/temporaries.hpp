// The values of a graph that its caller never sees, and where they lie.
//
// Until it is placed, each has addresses that no memory has, so steps treat it like any other
// array. One that a single task uses slice by slice lies in the thread's scratch memory, which has
// room for a few slices only. The others share the workspace.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/ops/graph/schedule.hpp"

namespace qj {

class Temporaries {
 public:
  std::uintptr_t add(std::uint64_t bytes);
  // Throws if the operand is a temporary's, but lies outside it.
  void check(const Operand& operand, std::int64_t slices) const;
  // Gives every operand its home and place. Returns the bytes that the workspace needs.
  std::int64_t place(std::span<Stage> stages) const;

  static std::int64_t offset_within(const Operand& operand) { return operand.start % kSpacing; }

 private:
  static constexpr std::uintptr_t kFirst = std::uintptr_t{1} << 62;
  static constexpr std::uintptr_t kSpacing = std::uintptr_t{1} << 38;

  static bool holds(const Operand& operand) { return operand.start >= kFirst; }
  static std::size_t index_of(const Operand& operand) {
    return (operand.start - kFirst) / kSpacing;
  }

  std::vector<std::int64_t> sizes_;
};

}  // namespace qj
