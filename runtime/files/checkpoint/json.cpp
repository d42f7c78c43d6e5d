#include "runtime/files/checkpoint/json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/error.hpp"
#include "runtime/files/checkpoint/python_json.hpp"
#include "runtime/system/environment.hpp"
#include "runtime/system/files.hpp"

namespace qj {
namespace {

constexpr std::size_t kMostJsonBytes = 64 << 20;
constexpr std::ptrdiff_t kMostJsonValues = 1 << 21;
constexpr int kMostJsonDepth = 32;
constexpr std::size_t kMostFlatBytes = 512;  // of a path, and of a value

// Copying a value recurses, so its depth must be known before it exists. Returns the number of
// members that the text gives its outermost object.
std::size_t check_json_limits(std::string_view text, const std::string& origin) {
  const auto require = [&](bool is_within) {
    if (is_within) return;
    fail(Fault::file,
         "'{}' is past a limit of quantjit: JSON of {} MiB, with {} values nested {} deep", origin,
         kMostJsonBytes >> 20, kMostJsonValues, kMostJsonDepth);
  };
  require(text.size() <= kMostJsonBytes);
  int depth = 0;
  std::ptrdiff_t values = 0;
  std::size_t members = 0;
  for_each_unquoted(text, [&](std::size_t place) {
    const char c = text[place];
    depth += c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
    values += c == ',' || c == '[' || c == '{' ? 1 : 0;
    members += c == ':' && depth == 1 ? 1 : 0;
    require(depth <= kMostJsonDepth && values <= kMostJsonValues);
  });
  return members;
}

void flatten(const nlohmann::json& value, const std::string& path, FlatJson& flat) {
  if (value.is_null()) return;
  if (!value.is_structured()) {
    std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    // To Python, 4.0 is 4.
    if (value.is_number_float() && text.ends_with(".0")) text.resize(text.size() - 2);
    flat[path] = lower_case(text.substr(0, kMostFlatBytes));
    return;
  }
  for (const auto& item : value.items()) {
    const std::string inner = path.empty() ? item.key() : path + "." + item.key();
    flatten(item.value(), inner.substr(0, kMostFlatBytes), flat);
  }
}

}  // namespace

nlohmann::json parse_json_object(std::string_view text, const std::string& origin) {
  const std::size_t members = check_json_limits(text, origin);
  std::string problem;
  try {
    nlohmann::json value = nlohmann::json::parse(as_standard_json(text));
    if (value.is_object() && value.size() == members) return value;
    problem = value.is_object() ? "it has a name twice" : "it holds no JSON object";
  } catch (const nlohmann::json::exception& error) {
    problem = error.what();
  }
  fail(Fault::file, "'{}' is damaged: {:.200}. Download it again", origin, problem);
}

nlohmann::json read_json_object(const std::filesystem::path& path) {
  const MappedFile file(path);
  check_json_limits(file.text(), path.string());
  const std::string text = as_standard_json(file.text());
  std::string problem = "it holds some other value";
  try {
    nlohmann::json value = nlohmann::json::parse(text);
    if (value.is_object()) return value;
  } catch (const nlohmann::json::parse_error& error) {
    if (error.byte > text.size())
      fail(Fault::file, "'{}' is truncated: it ends inside its JSON. Download it again",
           path.string());
    problem = error.what();
  } catch (const nlohmann::json::out_of_range& error) {
    problem = error.what();
  }
  fail(Fault::file, "'{}' is no JSON object in UTF-8: {:.200}; correct it, or restore the original",
       path.string(), problem);
}

FlatJson flattened(const nlohmann::json& object) {
  FlatJson flat;
  flatten(object, "", flat);
  return flat;
}

}  // namespace qj
