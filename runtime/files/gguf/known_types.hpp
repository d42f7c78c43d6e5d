// GGUF type ids that have a known meaning, but no built-in format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace qj {

struct KnownType {
  std::string explanation;  // what the type is, and what to do
  // The id of the built-in format whose blocks it holds in another order, or -1. That format would
  // fit its size, and decode it wrongly.
  std::int64_t interleaves = -1;
};

std::optional<KnownType> find_known_type(std::int64_t id);

}  // namespace qj
