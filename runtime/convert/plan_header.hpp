#pragma once

#include "runtime/convert/plan.hpp"

namespace qj {

// Gives the plan of a GGUF model its file's header, alignment and size.
void add_header(Plan& plan, const Recipe& recipe, const std::filesystem::path& importance);

}  // namespace qj
