#include "inputs/model.hpp"

#include <algorithm>
#include <charconv>
#include <cstdio>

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

// The parts of a split model are called NAME-00001-of-00003.gguf and so on.
std::vector<std::filesystem::path> parts_of(const std::string& path) {
  constexpr std::size_t kSuffixSize = std::string_view("-00001-of-00003.gguf").size();
  const std::size_t stem_size = path.size() - std::min(path.size(), kSuffixSize);
  unsigned count = 0;
  std::vector<std::filesystem::path> parts{path};
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): five digits cannot overflow
  if (std::sscanf(&path[stem_size], "-%*5u-of-%5u.gguf", &count) != 1) return parts;
  for (unsigned part = 1; part <= std::min(count, 99999U); ++part) {
    parts.emplace_back(
        fmt::format("{}-{:05}-of-{:05}.gguf", path.substr(0, stem_size), part, count));
  }
  return parts;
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
  std::vector<std::filesystem::path> files = parts_of(source.path);
  for (const std::string& text : source.types) files.emplace_back(parse_type_choice(text).format);
  return files;
}

}  // namespace jitbench
