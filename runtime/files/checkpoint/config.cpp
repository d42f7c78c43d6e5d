#include "runtime/files/checkpoint/config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "formats/error.hpp"
#include "runtime/system/paths.hpp"

namespace qj {
namespace {

constexpr std::size_t kMostLayerKinds = 64;
constexpr std::size_t kMostOptions = 1 << 18;
constexpr const char* kModelOptConfigName = "hf_quant_config.json";

// Null if there is none.
nlohmann::json section_of_config(const std::filesystem::path& path) {
  nlohmann::json config = read_json_object(path);
  for (const char* place :
       {"/quantization", "/quantization_config", "/text_config/quantization_config"}) {
    const nlohmann::json::json_pointer pointer(place);
    if (!config.contains(pointer) || config[pointer].is_null()) continue;
    if (config[pointer].is_object()) return std::move(config[pointer]);
    fail(Fault::file, "'{}' has a {} that is no object; correct it", path.string(), place + 1);
  }
  return nullptr;
}

bool has_method(const nlohmann::json& section, std::string_view method) {
  const auto found = section.find("quant_method");
  return found != section.end() && found->is_string() &&
         lower_case(found->get<std::string>()) == method;
}

// Null if there is none.
nlohmann::json find_section(const std::filesystem::path& folder, std::string& path) {
  nlohmann::json section;
  if (path_exists(folder / kConfigName)) {
    path = (folder / kConfigName).string();
    section = section_of_config(path);
  }
  if (section.is_null() && path_exists(folder / kModelOptConfigName)) {
    path = (folder / kModelOptConfigName).string();
    section = section_of_config(path);
    section.emplace("quant_method", "modelopt");
  }
  const std::filesystem::path gptq_path = (folder / kGptqConfigName).string();
  if (!path_exists(gptq_path) || !(section.is_null() || has_method(section, "gptq")))
    return section;
  nlohmann::json gptq = read_json_object(gptq_path);
  if (section.is_null()) {
    path = gptq_path.string();
    gptq.emplace("quant_method", "gptq");
    return gptq;
  }
  // The arrays' shapes show the other options, but not the version.
  for (const char* key : {"checkpoint_format", "format"}) {
    if (section[key].is_null()) section[key] = gptq[key];
    if (gptq[key].is_null() || gptq[key] == section[key]) continue;
    fail(Fault::file, "'{}' has {} = {:.64}, but '{}' has {:.64}; correct the wrong one", path, key,
         section[key].dump(), gptq_path.string(), gptq[key].dump());
  }
  return section;
}

std::size_t count_options(const nlohmann::json& value) {
  if (!value.is_structured()) return 1;
  std::size_t count = 0;
  for (const nlohmann::json& item : value) count += count_options(item);
  return count;
}

bool is_layer(const std::string& name, const StoredArrays& arrays) {
  const auto next = arrays.lower_bound(name + ".");
  return next != arrays.end() && next->first.starts_with(name + ".");
}

// Takes out GPTQModel's and AutoRound's options for the layers that match a pattern, and gives each
// distinct set of them. They need no patterns, since the shapes of a layer's arrays show its set.
std::set<FlatJson> take_overrides(nlohmann::json& section) {
  std::set<FlatJson> kinds;
  for (const char* key : {"dynamic", "extra_config"}) {
    if (!section[key].is_object()) continue;
    for (const auto& [pattern, options] : section[key].items()) {
      const bool stays_floats = options.is_object() && options["bits"] >= 16;
      if (pattern.starts_with("-:") || stays_floats || !options.is_object()) continue;
      // No shape shows this one.
      if (!options["sym"].is_null() && options["sym"] != section["sym"]) section.erase("sym");
      options.erase("sym");
      kinds.insert(flattened(options));
    }
    section.erase(key);
  }
  return kinds;
}

}  // namespace

QuantizationConfig::QuantizationConfig(const Safetensors& files) {
  nlohmann::json section = find_section(files.folder, path);
  if (section.is_null()) return;
  if (has_method(section, "quantjit")) {
    fail(Fault::unsupported,
         "'{}' belongs to a packed torch model, as save_pretrained wrote it; load its folder with "
         "quantjit.torch.from_pretrained",
         path);
  }
  if (count_options(section) > kMostOptions)
    fail(Fault::file, "'{}' is past quantjit's limit of {} values in its quantization", path,
         kMostOptions);
  const std::set<FlatJson> overrides = take_overrides(section);
  if (overrides.size() >= kMostLayerKinds)
    fail(Fault::file, "'{}' is past quantjit's limit of {} kinds of layer", path, kMostLayerKinds);
  nlohmann::json common = nlohmann::json::object();
  nlohmann::json groups;
  for (const auto& [key, value] : section.items()) {
    if (key == "config_groups") {
      groups = std::move(value);
    } else if ((value.is_object() || value.is_boolean()) && is_layer(key, files.arrays)) {
      if (value.is_object()) by_layer[key] = {flattened(value)};
    } else {
      common[key] = std::move(value);
    }
  }
  const auto shared = std::make_shared<const FlatJson>(flattened(common));
  for (const nlohmann::json& group : groups) {
    // A group may quantize activations alone.
    if (!group.is_object() || !group.contains("weights") || group["weights"].is_null()) continue;
    if (general.size() == kMostLayerKinds)
      fail(Fault::file, "'{}' is past quantjit's limit of {} config_groups", path, kMostLayerKinds);
    general.push_back({flattened(group), shared});
  }
  if (groups.is_null()) general.push_back({{}, shared});
  for (const FlatJson& own : overrides) general.push_back({own, shared});
}

}  // namespace qj
