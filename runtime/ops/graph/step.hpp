// What a graph knows of a step: the bytes that it touches, and how it can be cut.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "formats/range.hpp"
#include "runtime/ops/graph/view.hpp"
#include "runtime/system/scratch.hpp"

namespace qj {

// Slice i of its step touches `bytes` bytes, from start + i * step on.
struct Operand {
  std::uintptr_t start = 0;  // it may be a temporary's
  std::int64_t bytes = 0;
  bool is_written = false;
  std::int64_t step = 0;

  // Where a temporary has been placed.
  enum class Home { caller, workspace, scratch };
  Home home = Home::caller;
  std::int64_t place = 0;
};

inline Operand read(const void* start, std::uint64_t bytes) {
  return {reinterpret_cast<std::uintptr_t>(start), start != nullptr ? std::int64_t(bytes) : 0};
}
inline Operand written(const void* start, std::uint64_t bytes) {
  return {reinterpret_cast<std::uintptr_t>(start), static_cast<std::int64_t>(bytes), true};
}

// The real `start` of each operand.
struct Addresses {
  std::array<std::uintptr_t, 12> starts;

  template <class T>
  T* at(int operand, std::int64_t bytes_on = 0) const {
    return reinterpret_cast<T*>(starts[operand] + bytes_on);  // NOLINT(performance-no-int-to-ptr)
  }
};

// For work that has so many parts. More shares than threads let the fast ones take over from the
// slow, but each must be worth many times a thread's while.
inline std::uint64_t shares_for(std::int64_t work, std::int64_t parts, std::uint64_t threads) {
  constexpr std::int64_t kWorthwhile = 24 << 10;
  const std::uint64_t most = std::clamp<std::int64_t>(work / kWorthwhile, 1, parts);
  return most <= threads ? most : threads * std::clamp<std::uint64_t>(most / threads / 16, 1, 4);
}

// A light step, which is cut into slices, can join others in a pass over a few slices at a time.
// A heavy one divides its own work into shares.
class Step {
 public:
  virtual ~Step() = default;

  virtual void run_slices(const Addresses& /*addresses*/, Range /*own*/) const {}

  virtual std::uint64_t shares(std::uint64_t /*threads*/) const { return 1; }
  virtual void run_share(const Addresses& /*addresses*/, ScratchPool& /*scratch*/,
                         Share /*share*/) const {}
  // What a share will stream from memory first. It may read what `announcer` writes.
  virtual std::span<const std::uint8_t> first_bytes(const Addresses& /*addresses*/,
                                                    Share /*share*/) const {
    return {};
  }

  bool is_heavy() const { return slices == 0; }

  const char* name = "rows";
  std::vector<Operand> operands;
  std::int64_t slices = 0;
  std::int64_t work = 0;  // in about the time that a light step takes for a value
  bool streams = false;   // it is bound by memory, and has `first_bytes`
  const Step* announcer = nullptr;
  int stage = 0;  // set by the schedule
};

}  // namespace qj
