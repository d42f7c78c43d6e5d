#pragma once

#include <cstdint>
#include <string_view>

#include "formats/error.hpp"

namespace qj {

// The item whose number a caller gave.
template <class Items>
const auto& numbered(const Items& items, std::uint64_t index, std::string_view kind) {
  if (index >= items.size()) {
    fail(Fault::argument, "there is no {} {}; give a number below {}", kind, index, items.size());
  }
  return items[index];
}

}  // namespace qj
