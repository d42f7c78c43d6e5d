#pragma once

#include <string_view>

#include "formats/descriptor/format.hpp"
#include "formats/error.hpp"

namespace qj {

[[noreturn]] inline void refuse_to_quantize(const Format& format, std::string_view reason) {
  fail(Fault::unsupported, "cannot quantize to {}: {}", format.name, reason);
}

}  // namespace qj
