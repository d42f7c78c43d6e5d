// Finds formats by name: the built-in ones, and those in the folders of QUANTJIT_FORMAT_PATH.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "formats/descriptor/embedded.hpp"
#include "formats/descriptor/format.hpp"

namespace qj {

FormatPtr load_format(const std::filesystem::path& path);
FormatPtr find_format(std::string_view name);
std::vector<std::string> format_names();

// These give null if there is none.
const EmbeddedFile* file_with_gguf_type(std::span<const EmbeddedFile> files, std::int64_t id);
FormatPtr builtin_with_gguf_type(std::int64_t id);
FormatPtr builtin_named(std::string_view name);

// The format's id, if the built-in format with that id means the same; otherwise -1.
std::int64_t public_gguf_type(const Format& format);
std::vector<FormatPtr> builtin_formats();

}  // namespace qj
