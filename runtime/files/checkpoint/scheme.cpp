#include "runtime/files/checkpoint/scheme.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "formats/descriptor/embedded.hpp"
#include "formats/descriptor/format_path.hpp"
#include "formats/toml/toml_reader.hpp"
#include "runtime/system/paths.hpp"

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

void read_choices(const std::optional<TomlValue>& source, Choices& choices) {
  if (!source) return;
  for (const std::string& option : source->keys()) choices[option] = read_texts(source->at(option));
}

void read_array(const TomlValue& source, ArrayRule& rule) {
  source.allow_keys({"suffix", "holds", "dtype", "shape", "index", "bit", "width", "table",
                     "ambiguous_code", "fixed_code", "fixed_when", "required_when"});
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
  if (const auto code = source.find("fixed_code")) rule.fixed_code = read_formula(*code);
  read_choices(source.find("fixed_when"), rule.fixed_when);
  if (const auto when = source.find("required_when"))
    read_choices(when, rule.required_when.emplace());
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
  read_choices(part.find("allowed"), scheme.allowed);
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

// `part` is a variant, or the root of a file without any.
void read_rules(const TomlValue& root, const TomlValue& part, Scheme& scheme) {
  if (root.at("version").integer(1, INT32_MAX) > kSchemeVersion)
    root.at("version").reject("this quantjit reads schemes up to version {}; upgrade it",
                              kSchemeVersion);
  root.allow_keys({"version", "variant", "when", "allowed", "accepted", "key", "layer_suffix",
                   "ignored_arrays", "let", "array", "field", "descriptor"});
  read_part_of_scheme(root, scheme);
  if (root.find("variant")) {
    part.allow_keys({"when", "role", "allowed", "accepted", "key", "layer_suffix", "ignored_arrays",
                     "let", "array", "field", "descriptor"});
    read_part_of_scheme(part, scheme);
    if (const auto role = part.find("role"))
      scheme.is_alternative = role->choice({"choice", "alternative"}) == 1;
  }
  if (!scheme.arrays.contains(scheme.key) || scheme.descriptor.empty())
    part.reject("needs a `descriptor`, and as its `key` the name of an array");
}

// Throws only if it cannot tell which checkpoints the file is for.
void read_schemes(std::string_view text, const std::filesystem::path& origin,
                  std::vector<Scheme>& schemes) {
  const toml::table file = parse_toml(text, origin.string());
  const TomlValue root(file, "");
  const auto variants = root.find("variant");
  for (const TomlValue& part : variants ? variants->items(kMostSchemeItems) : std::vector{root}) {
    Scheme scheme = {.name = origin.stem().string()};
    read_choices(root.find("when"), scheme.when);
    read_choices(part.find("when"), scheme.when);
    if (scheme.when.empty()) part.reject("needs `when`, the options for which it is the scheme");
    try {
      read_rules(root, part, scheme);
    } catch (const Error& error) {
      scheme.problem = error.what();
    }
    schemes.push_back(std::move(scheme));
  }
}

void read_users_schemes(const std::filesystem::path& file, std::vector<Scheme>& schemes) {
  try {
    read_schemes(read_descriptor_text(file.string()), file, schemes);
  } catch (const Error& error) {
    // Its name is all that is left to say what it is for.
    schemes.push_back({.name = file.stem().string(),
                       .when = {{"quant_method", {file.stem().string()}}},
                       .problem = error.what()});
  }
}

// The first one that the scheme does not name. What is below an accepted one is not visited.
FlatJson::const_iterator find_unknown(const Scheme& scheme, const FlatJson& options) {
  auto next = options.begin();
  while (next != options.end()) {
    const std::string& option = next->first;
    std::size_t dot = option.find('.');
    while (dot != std::string::npos && !scheme.accepted.contains(option.substr(0, dot)))
      dot = option.find('.', dot + 1);
    if (dot != std::string::npos) {
      next = options.lower_bound(option.substr(0, dot) + static_cast<char>('.' + 1));
    } else if (scheme.when.contains(option) || scheme.allowed.contains(option) ||
               scheme.accepted.contains(option)) {
      ++next;
    } else {
      break;
    }
  }
  return next;
}

}  // namespace

void Scheme::check(const Options& options, const std::string& origin) const {
  if (!problem.empty()) fail(Fault::descriptor, "{}", problem);
  for (const auto& [option, choices] : allowed) {
    if (options.is_among(option, choices)) continue;
    fail(
        Fault::unsupported,
        "'{}' has {} = {:.64}, but the scheme {} takes {}; use another checkpoint, or add a scheme",
        origin, option, options[option], name, fmt::join(choices, ", "));
  }
  for (const FlatJson* part : {&options.own, options.shared.get()}) {
    const auto unknown = find_unknown(*this, *part);
    if (unknown == part->end()) continue;
    fail(Fault::unsupported,
         "'{}' has {} = {:.64}, which the scheme {} does not know; {}upgrade quantjit, or if that "
         "option does not change the weights, remove it",
         origin, unknown->first, unknown->second, name,
         options["quant_method"] == kNoOption ? "name the quant_method, which is missing, " : "");
  }
}

std::vector<Scheme> all_schemes() {
  std::vector<Scheme> schemes;
  for (const std::string& folder : folders_in_variable("QUANTJIT_FORMAT_PATH")) {
    std::set<std::filesystem::path> files;
    std::error_code error;
    for (const std::filesystem::path& entry : list_folder(folder + "/schemes", error)) {
      if (entry.extension() == ".toml" && !entry.filename().string().starts_with('.'))
        files.insert(entry);
    }
    for (const std::filesystem::path& file : files) read_users_schemes(file, schemes);
  }
  for (const auto& [name, text] : embedded_schemes())
    read_schemes(text, fmt::format("{}.toml", name), schemes);
  return schemes;
}

}  // namespace qj
