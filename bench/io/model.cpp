#include "io/model.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <optional>
#include <sstream>

#include "io/terminal.hpp"
#include "runtime/files/checkpoint/python_json.hpp"
#include "runtime/system/paths.hpp"

namespace jitbench {
namespace {

// After a tensor's name, it asks for the blocks without the factor or rotation that belongs to
// them.
constexpr const char* kStored = ":stored";

struct TypeChoice {
  std::int64_t id = 0;
  std::string format;
};

TypeChoice parse_type_choice(const std::string& text) {
  TypeChoice choice;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), choice.id);
  if (error != std::errc() || choice.id < 0 || rest[0] != '=' || rest[1] == '\0') {
    fail("--type {} is not ID=FORMAT; write, for example, --type 43=turbo3", text);
  }
  choice.format = rest + 1;
  return choice;
}

Dimensions shape_of(const qj_tensor_info& info) {
  if (info.dimensions > 2) return {info.experts, info.out, info.in};
  return info.dimensions == 2 ? Dimensions{info.out, info.in} : Dimensions{info.in};
}

double share_of_experts(const quantjit::Gguf& file) {
  double chosen = 0;
  double all = 0;
  for (const qj_key_info& key : file.keys()) {
    const std::string name = key.name;
    if (key.is_list == 0 && name.ends_with(".expert_used_count")) chosen = file.value(name).number;
    if (key.is_list == 0 && name.ends_with(".expert_count")) all = file.value(name).number;
  }
  return chosen > 0 && chosen < all ? chosen / all : 1;
}

double share_of_experts(const quantjit::Checkpoint& file) {
  std::ostringstream text;
  text << std::ifstream(qj::openable(file.paths()[0].replace_filename("config.json"))).rdbuf();
  const auto whole = nlohmann::json::parse(qj::as_standard_json(text.str()), nullptr, false);
  const nlohmann::json& config = whole.contains("text_config") ? whole["text_config"] : whole;
  const auto number = [&](const char* key) {
    return config.contains(key) && config[key].is_number() ? config[key].get<double>() : 0;
  };
  const double chosen = number("num_experts_per_tok");
  const double all =
      std::max({number("num_experts"), number("num_local_experts"), number("n_routed_experts")});
  return chosen > 0 && chosen < all ? chosen / all : 1;
}

quantjit::Checkpoint open_checkpoint(const ModelSource& source) {
  if (!source.types.empty()) fail("--type is for a GGUF model; leave it out");
  return quantjit::Checkpoint(source.path);
}

std::optional<AnyWeights> readable_weights(const auto& file, const std::string& name) {
  try {
    return file.weights(name);
  } catch (const quantjit::Error& error) {
    if (error.status() != QJ_ERROR_UNSUPPORTED) throw;
    return {};
  }
}

Model read_model(const auto& file) {
  Model model = {.share_of_experts = share_of_experts(file)};
  for (const qj_tensor_info& info : file.tensors()) {
    const std::string name = blocks_name(info);
    const std::optional<AnyWeights> weights = readable_weights(file, name);
    if (!weights) {
      note(fmt::format("skipping tensor {}: {}", printable(info.name),
                       info.problem != nullptr ? info.problem : qj_last_error()));
      ++model.unusable;
    } else if (info.out > 0 && info.in > 0 && info.experts > 0) {
      model.tensors.push_back(
          {name, shape_of(info), weights->with_input_order({}), info.gguf_type});
    }
  }
  return model;
}

Tensor read_tensor(const auto& file, const std::string& name) {
  Tensor tensor{name, {}, file.weights(name)};
  for (const qj_tensor_info& info : file.tensors()) {
    if (info.name == name) return {name, shape_of(info), tensor.weights};
    if (std::string(info.name) + kStored == name) tensor.shape = shape_of(info);
  }
  return tensor;
}

}  // namespace

bool is_checkpoint(const std::filesystem::path& path) {
  std::error_code error;
  return is_directory(qj::openable(path), error) || path.extension() == ".safetensors" ||
         path.extension() == ".json";
}

bool starts_as_gguf(const std::filesystem::path& path) {
  // Reading a pipe would use its bytes up.
  if (std::error_code error; !is_regular_file(qj::openable(path), error)) return false;
  std::string start(4, ' ');
  std::ifstream(qj::openable(path), std::ios::binary).read(start.data(), std::ssize(start));
  return start == "GGUF";
}

quantjit::Gguf open_gguf(const ModelSource& source) {
  std::vector<std::pair<std::int64_t, Format>> types;
  for (const std::string& text : source.types) {
    const TypeChoice choice = parse_type_choice(text);
    types.emplace_back(choice.id, find_format(choice.format));
  }
  return quantjit::Gguf(source.path, types);
}

std::string blocks_name(const qj_tensor_info& tensor) {
  return std::string(tensor.name) +
         (tensor.problem != nullptr && tensor.gguf_type >= 0 ? kStored : "");
}

Model open_model(const ModelSource& source) {
  Model model = is_checkpoint(source.path) ? read_model(open_checkpoint(source))
                                           : read_model(open_gguf(source));
  if (model.tensors.empty()) fail("{} holds no usable tensor", source.path.string());
  return model;
}

Tensor open_tensor(const ModelSource& source, const std::string& name) {
  return is_checkpoint(source.path) ? read_tensor(open_checkpoint(source), name)
                                    : read_tensor(open_gguf(source), name);
}

std::vector<std::filesystem::path> input_files(const ModelSource& source) {
  if (source.path.empty()) return {};
  if (is_checkpoint(source.path)) return open_checkpoint(source).paths();
  std::vector<std::filesystem::path> files = open_gguf(source).part_paths();
  for (const std::string& text : source.types) files.emplace_back(parse_type_choice(text).format);
  return files;
}

}  // namespace jitbench
