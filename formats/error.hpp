#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include "formats/control_characters.hpp"

namespace qj {

// The values are those of qj_status.
enum class Fault { argument = 1, descriptor, file, not_found, unsupported, memory, internal };

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Args>
[[noreturn]] void fail(Fault fault, fmt::format_string<Args...> message, Args&&... args) {
  std::string text = fmt::format(message, std::forward<Args>(args)...);
  mask_control_characters(text);
  throw Error(fault, text);
}

}  // namespace qj
