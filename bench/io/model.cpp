#include "io/model.hpp"

#include <charconv>

#include "io/terminal.hpp"

namespace jitbench {
namespace {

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

quantjit::Gguf open_gguf(const ModelSource& source) {
  std::vector<std::pair<std::int64_t, Format>> types;
  for (const std::string& text : source.types) {
    const TypeChoice choice = parse_type_choice(text);
    types.emplace_back(choice.id, find_format(choice.format));
  }
  return quantjit::Gguf(source.path, types);
}

Dimensions shape_of(const qj_tensor_info& info) {
  if (info.dimensions > 2) return {info.experts, info.out, info.in};
  return info.dimensions == 2 ? Dimensions{info.out, info.in} : Dimensions{info.in};
}

}  // namespace

Model open_model(const ModelSource& source) {
  const quantjit::Gguf file = open_gguf(source);
  Model model;
  for (const qj_tensor_info& info : file.tensors()) {
    if (info.problem != nullptr) {
      note(fmt::format("skipping tensor {}: {}", printable(info.name), info.problem));
      ++model.unusable;
    } else if (info.out > 0 && info.in > 0 && info.experts > 0) {
      model.tensors.push_back({info.name, shape_of(info), file.weights(info.name)});
    }
  }
  if (model.tensors.empty()) fail("{} holds no usable tensor", source.path.string());
  return model;
}

Tensor open_tensor(const ModelSource& source, const std::string& name) {
  const quantjit::Gguf file = open_gguf(source);
  Tensor tensor{name, {}, file.weights(name)};
  for (const qj_tensor_info& info : file.tensors()) {
    if (info.name == name) tensor.shape = shape_of(info);
  }
  return tensor;
}

std::vector<std::filesystem::path> input_files(const ModelSource& source) {
  if (source.path.empty()) return {};
  std::vector<std::filesystem::path> files = open_gguf(source).part_paths();
  for (const std::string& text : source.types) files.emplace_back(parse_type_choice(text).format);
  return files;
}

}  // namespace jitbench
