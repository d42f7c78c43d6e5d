// The descriptors in the folders of QUANTJIT_FORMAT_PATH. Each is parsed when it is first needed,
// and again only if its file changes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/descriptor/format.hpp"
#include "formats/error.hpp"
#include "runtime/system/environment.hpp"

namespace qj {

// Null if no file has that name. Throws only if the file that does, or one that may, is bad.
FormatPtr find_on_path(std::string_view name);

struct BadDescriptor {
  Error error;
  std::string text;  // empty if it cannot be read
};

struct FormatsOnPath {
  std::vector<FormatPtr> formats;
  std::vector<BadDescriptor> bad;
};

// A folder that cannot be read is an error, since it may hold anything.
FormatsOnPath formats_on_path();

// For a text that cannot be parsed: whether some line holds `key`, and then `value`.
bool may_set(std::string_view text, std::string_view key, std::string_view value);

std::string read_descriptor_text(const std::string& path);

}  // namespace qj
