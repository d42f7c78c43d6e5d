#include "runtime/files/checkpoint/scheme.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "formats/descriptor/embedded.hpp"
#include "formats/descriptor/format_path.hpp"
#include "formats/toml/toml_reader.hpp"

namespace qj {
namespace {

constexpr int kSchemeVersion = 1;
constexpr std::size_t kMostSchemeItems = 256;

std::vector<TomlValue> one_or_many(const TomlValue& value) {
  return value.is_list() ? value.items(kMostSchemeItems) : std::vector{value};
}

std::vector<std::string> read_texts(const TomlValue& value) {
  std::vector<std::string> texts;
  for (const TomlValue& item : one_or_many(value)) texts.push_back(item.text());
  return texts;
}

Formula read_formula(const TomlValue& value) {
  const std::string text =
      value.is_text() ? value.text() : std::to_string(value.integer(0, INT32_MAX));
  try {
    return Formula(text);
  } catch (const Error& error) {
    value.reject("{}", error.what());
  }
}

Variable read_variable(const TomlValue& source) {
  if (!source.is_table()) return {"", {{"otherwise", read_formula(source)}}};
  Variable variable = {source.at("by").text()};
  for (const std::string& value : source.keys()) {
    if (value != "by") variable.formulas.emplace(value, read_formula(source.at(value)));
  }
  return variable;
}

void read_array(const TomlValue& source, ArrayRule& rule) {
  source.allow_keys(
      {"suffix", "holds", "dtype", "shape", "index", "bit", "width", "table", "ambiguous_code"});
  if (rule.suffix.empty() || source.find("suffix")) rule.suffix = source.at("suffix").text();
  if (rule.types.empty() || source.find("dtype")) rule.types = read_texts(source.at("dtype"));
  if (const auto role = source.find("holds"))
    rule.role = static_cast<ArrayRule::Role>(role->choice({"elements", "table", "json", "groups"}));
  if (const auto shape = source.find("shape")) {
    rule.shape.clear();
    for (const TomlValue& size : shape->items(kMostSchemeItems))
      rule.shape.push_back(read_formula(size));
  }
  if (const auto index = source.find("index")) rule.index = read_formula(*index);
  if (const auto bit = source.find("bit")) rule.bit = read_formula(*bit);
  if (const auto width = source.find("width")) rule.width = read_formula(*width);
  if (const auto table = source.find("table")) rule.table = table->text();
  if (const auto code = source.find("ambiguous_code")) rule.ambiguous_code = read_formula(*code);
}

// The top of a file, or a variant, which adds to that and overrides it.
void read_part_of_scheme(const TomlValue& part, Scheme& scheme) {
  const auto each = [&](const char* key, const auto& read) {
    const auto table = part.find(key);
    for (const std::string& name : table ? table->keys() : std::vector<std::string>())
      read(name, table->at(name));
  };
  const auto add_texts = [&](const char* key, std::set<std::string>& to) {
    if (const auto list = part.find(key))
      std::ranges::copy(read_texts(*list), std::inserter(to, to.end()));
  };
  each("when", [&](auto& name, const auto& values) { scheme.when[name] = read_texts(values); });
  each("allowed",
       [&](auto& name, const auto& values) { scheme.allowed[name] = read_texts(values); });
  each("let",
       [&](auto& name, const auto& value) { scheme.variables[name] = read_variable(value); });
  each("array", [&](auto& name, const auto& source) { read_array(source, scheme.arrays[name]); });
  each("field", [&](auto& name, const auto& value) {
    scheme.fields.insert_or_assign(name, read_formula(value));
  });
  add_texts("accepted", scheme.accepted);
  add_texts("ignored_arrays", scheme.ignored_arrays);
  if (const auto key = part.find("key")) scheme.key = key->text();
  if (const auto suffix = part.find("layer_suffix")) scheme.layer_suffix = suffix->text();
  if (const auto descriptor = part.find("descriptor")) scheme.descriptor = descriptor->text();
}

void read_schemes(std::string_view text, const std::string& origin, std::vector<Scheme>& schemes) {
  const toml::table file = parse_toml(text, origin);
  const TomlValue root(file, "");
  if (root.at("version").integer(1, INT32_MAX) > kSchemeVersion)
    root.at("version").reject("this quantjit reads schemes up to version {}; upgrade it",
                              kSchemeVersion);
  root.allow_keys({"version", "variant", "when", "allowed", "accepted", "key", "layer_suffix",
                   "ignored_arrays", "let", "array", "field", "descriptor"});
  Scheme common = {.name = std::filesystem::path(origin).stem()};
  read_part_of_scheme(root, common);
  const auto variants = root.find("variant");
  for (const TomlValue& part : variants ? variants->items(kMostSchemeItems) : std::vector{root}) {
    Scheme& scheme = schemes.emplace_back(common);
    if (variants) {
      part.allow_keys({"when", "allowed", "accepted", "key", "layer_suffix", "ignored_arrays",
                       "let", "array", "field", "descriptor"});
      read_part_of_scheme(part, scheme);
    }
    if (scheme.when.empty() || !scheme.arrays.contains(scheme.key) || scheme.descriptor.empty())
      part.reject("needs `when`, a `descriptor`, and as its `key` the name of an array");
  }
}

bool is_among(std::string_view value, const std::vector<std::string>& choices) {
  return std::ranges::any_of(
      choices, [&](const std::string& choice) { return lower_case(choice) == value; });
}

}  // namespace

std::string_view option_of(const Options& options, std::string_view name) {
  const auto found = options.find(name);
  return found != options.end() ? found->second : kNoOption;
}

bool Scheme::is_for(const Options& options) const {
  return std::ranges::all_of(when, [&](const auto& rule) {
    return is_among(option_of(options, rule.first), rule.second);
  });
}

void Scheme::check(const Options& options, const std::string& origin) const {
  for (const auto& [option, choices] : allowed) {
    if (is_among(option_of(options, option), choices)) continue;
    fail(
        Fault::unsupported,
        "'{}' has {} = {:.64}, but the scheme {} takes {}; use another checkpoint, or add a scheme",
        origin, option, option_of(options, option), name, fmt::join(choices, ", "));
  }
  for (const auto& [option, value] : options) {
    bool is_known = when.contains(option) || allowed.contains(option) || accepted.contains(option);
    for (std::size_t dot = option.find('.'); dot != std::string::npos;
         dot = option.find('.', dot + 1))
      is_known |= accepted.contains(option.substr(0, dot));
    if (is_known) continue;
    fail(Fault::unsupported,
         "'{}' has {} = {:.64}, which the scheme {} does not know; upgrade quantjit, or if that "
         "option does not "
         "change the weights, remove it",
         origin, option, value, name);
  }
}

std::vector<Scheme> all_schemes() {
  std::vector<Scheme> schemes;
  const char* path = std::getenv("QUANTJIT_FORMAT_PATH");
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (folder.empty()) continue;
    std::set<std::filesystem::path> files;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder + "/schemes", error)) {
      if (entry.path().extension() == ".toml" && !entry.path().filename().string().starts_with('.'))
        files.insert(entry.path());
    }
    for (const std::filesystem::path& file : files)
      read_schemes(read_descriptor_text(file), file, schemes);
  }
  for (const auto& [name, text] : embedded_schemes())
    read_schemes(text, fmt::format("{}.toml", name), schemes);
  return schemes;
}

}  // namespace qj
