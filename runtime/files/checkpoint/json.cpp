#include "runtime/files/checkpoint/json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/descriptor/format_path.hpp"
#include "runtime/files/mapped_file.hpp"

namespace qj {
namespace {

constexpr std::size_t kMostJsonBytes = 64 << 20;
constexpr std::ptrdiff_t kMostJsonValues = 1 << 21;
constexpr int kMostJsonDepth = 32;
constexpr std::size_t kMostPathBytes = 512;

// Copying a value recurses, so its depth must be known before it exists.
void check_json_limits(std::string_view text, const std::string& origin) {
  bool is_within = text.size() <= kMostJsonBytes;
  bool is_quoted = false;
  int depth = 0;
  std::ptrdiff_t values = 0;
  for (std::size_t i = 0; is_within && i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    is_quoted ^= c == '"';
    if (is_quoted) continue;
    depth += c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
    values += c == ',' || c == '[' || c == '{' ? 1 : 0;
    is_within = depth <= kMostJsonDepth && values <= kMostJsonValues;
  }
  if (is_within) return;
  fail(Fault::file,
       "'{}' is past a limit of quantjit: JSON of {} MiB, with {} values nested {} deep. If it "
       "should not "
       "be so large, download it again",
       origin, kMostJsonBytes >> 20, kMostJsonValues, kMostJsonDepth);
}

void flatten(const nlohmann::json& value, const std::string& path, Options& options) {
  if (value.is_null()) return;
  if (!value.is_structured()) {
    options[path] = lower_case(value.is_string() ? value.get<std::string>() : value.dump());
    return;
  }
  for (const auto& item : value.items()) {
    const std::string inner = path.empty() ? item.key() : path + "." + item.key();
    flatten(item.value(), inner.substr(0, kMostPathBytes), options);
  }
}

}  // namespace

nlohmann::json parse_json_object(std::string_view text, const std::string& origin) {
  check_json_limits(text, origin);
  try {
    nlohmann::json value = nlohmann::json::parse(text);
    if (value.is_object()) return value;
  } catch (const nlohmann::json::exception& error) {
    fail(Fault::file, "'{}' is damaged: {:.200}. Download it again", origin, error.what());
  }
  fail(Fault::file, "'{}' is damaged: it holds no JSON object. Download it again", origin);
}

nlohmann::json read_json_object(const std::filesystem::path& path) {
  const MappedFile file(path);
  return parse_json_object(
      {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()}, path);
}

Options flattened(const nlohmann::json& object) {
  Options options;
  flatten(object, "", options);
  return options;
}

}  // namespace qj
