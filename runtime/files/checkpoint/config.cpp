#include "runtime/files/checkpoint/config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/error.hpp"

namespace qj {
namespace {

constexpr std::size_t kMostLayerKinds = 64;

// Null if there is none.
nlohmann::json find_section(const std::filesystem::path& folder, std::string& path) {
  std::error_code error;
  if (exists(folder / "config.json", error)) {
    path = folder / "config.json";
    const nlohmann::json config = read_json_object(path);
    for (const char* place :
         {"/quantization", "/quantization_config", "/text_config/quantization_config"}) {
      const nlohmann::json::json_pointer pointer(place);
      if (config.contains(pointer) && !config[pointer].is_null()) return config[pointer];
    }
  }
  // AutoGPTQ wrote a file of its own, without the name of the method.
  if (!exists(folder / "quantize_config.json", error)) return nullptr;
  path = folder / "quantize_config.json";
  nlohmann::json section = read_json_object(path);
  section.emplace("quant_method", "gptq");
  return section;
}

bool is_layer(const std::string& name, const StoredArrays& arrays) {
  const auto next = arrays.lower_bound(name + ".");
  return next != arrays.end() && next->first.starts_with(name + ".");
}

}  // namespace

QuantizationConfig::QuantizationConfig(const Safetensors& files) {
  const nlohmann::json section = find_section(files.folder, path);
  if (section.is_null()) return;
  if (!section.is_object())
    fail(Fault::file, "'{}' is damaged: its quantization is no object", path);
  nlohmann::json common = nlohmann::json::object();
  nlohmann::json groups;
  for (const auto& [key, value] : section.items()) {
    if (key == "config_groups") {
      groups = value;
    } else if ((value.is_object() || value.is_boolean()) && is_layer(key, files.arrays)) {
      if (value.is_object()) by_layer[key] = flattened(value);
    } else {
      common[key] = value;
    }
  }
  const Options shared = flattened(common);
  for (const nlohmann::json& group : groups) {
    // A group may quantize activations alone.
    if (!group.is_object() || !group.contains("weights") || group["weights"].is_null()) continue;
    if (general.size() == kMostLayerKinds)
      fail(Fault::file, "'{}' is past quantjit's limit of {} config_groups", path, kMostLayerKinds);
    general.push_back(flattened(group));
    general.back().insert(shared.begin(), shared.end());
  }
  if (groups.is_null()) general.push_back(shared);
}

}  // namespace qj
