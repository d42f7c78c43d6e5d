#pragma once

#include <string_view>

#include "formats/error.hpp"
#include "formats/format.hpp"

namespace qj {

[[noreturn]] inline void refuse_to_quantize(const Format& format, std::string_view reason) {
  fail(Fault::unsupported, "cannot quantize to {}: {}", format.name, reason);
}

}  // namespace qj
