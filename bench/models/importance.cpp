#include "models/importance.hpp"

#include <quantjit/quantjit.hpp>

#include <cstring>
#include <utility>

#include "io/input_file.hpp"
#include "io/model.hpp"
#include "io/terminal.hpp"

namespace jitbench {
namespace {

[[noreturn]] void reject_importance(const std::filesystem::path& path) {
  fail("{} is no importance matrix, or is cut short; make one with llama-imatrix", path.string());
}

Importance read_gguf_form(const std::filesystem::path& path) {
  constexpr std::string_view kSums = ".in_sum2";
  const quantjit::Gguf file(path);
  Importance importance;
  for (const qj_tensor_info& tensor : file.tensors()) {
    const std::string name = tensor.name;
    if (name.ends_with(kSums))
      importance[name.substr(0, name.size() - kSums.size())] = file.weights(name).dequantize();
  }
  return importance;
}

// A count of entries, each with a name, a count of calls and a list of floats.
Importance read_older_form(const std::filesystem::path& path) {
  const InputFile file = open_input(path);
  std::span<const std::byte> rest = file.bytes;
  const auto take = [&](std::uint64_t size) {
    if (size > rest.size()) reject_importance(path);
    return std::exchange(rest, rest.subspan(size)).data();
  };
  const auto count = [&] {
    std::uint32_t number = 0;
    std::memcpy(&number, take(sizeof number), sizeof number);
    return std::uint64_t{number};
  };
  Importance importance;
  for (std::uint64_t entries = count(); entries > 0; --entries) {
    const std::uint64_t name_bytes = count();
    const std::string name(reinterpret_cast<const char*>(take(name_bytes)), name_bytes);
    count();
    const std::uint64_t bytes = sizeof(float) * count();
    if (bytes == 0) reject_importance(path);
    const std::byte* stored = take(bytes);
    std::vector<float>& values = importance[name];
    values.resize(bytes / sizeof(float));
    std::memcpy(values.data(), stored, bytes);
  }
  return importance;
}

}  // namespace

Importance read_importance(const std::filesystem::path& path) {
  Importance importance = starts_as_gguf(path) ? read_gguf_form(path) : read_older_form(path);
  if (importance.empty()) reject_importance(path);
  return importance;
}

}  // namespace jitbench
