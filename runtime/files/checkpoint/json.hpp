// JSON from files that nobody vouches for.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace qj {

// These throw Fault::file unless the text is an object within the limits.
// For text inside a binary file, where any mistake is damage. `origin` names it.
nlohmann::json parse_json_object(std::string_view text, const std::string& origin);
// For a file that people may edit.
nlohmann::json read_json_object(const std::filesystem::path& path);

// Values as text in lower case, by their dotted paths, such as "weights.block_structure.0". Nulls
// and empty lists are left out.
using FlatJson = std::map<std::string, std::string, std::less<>>;
FlatJson flattened(const nlohmann::json& object);

}  // namespace qj
