// Finds formats by name: the built-in ones, and those in the folders of QUANTJIT_FORMAT_PATH.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "formats/descriptor/format.hpp"

namespace qj {

FormatPtr load_format(const std::filesystem::path& path);
FormatPtr find_format(std::string_view name);
std::vector<std::string> format_names();

// Null if no built-in format owns the id.
FormatPtr builtin_with_gguf_type(std::int64_t id);
std::vector<FormatPtr> builtin_formats();

}  // namespace qj
