// The files of interleaved/, each of which says where a stored form keeps a format's fields.
#pragma once

#include <cstdint>
#include <memory>

#include "formats/layout/interleaving.hpp"

namespace qj {

// Null if none has the id.
std::shared_ptr<const Interleaving> interleaving_with_gguf_type(std::int64_t id);

}  // namespace qj
