// An importance matrix, as llama-imatrix writes it: in GGUF, or in its older form.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace qj {

// By tensor: a value for each input of each expert. Only their ratios within an expert matter.
using Importance = std::map<std::string, std::vector<float>, std::less<>>;

Importance read_importance(const std::filesystem::path& path);

}  // namespace qj
