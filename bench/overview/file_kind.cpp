#include "overview/file_kind.hpp"

#include <algorithm>

#include "io/terminal.hpp"

namespace jitbench {
namespace {

// Empty if the file has no such text.
std::string text_of(const quantjit::Gguf& file, const std::string& name) {
  for (const qj_key_info& key : file.keys()) {
    if (key.name != name || key.is_list != 0) continue;
    const qj_value value = file.value(name);
    if (value.text != nullptr) return {value.text, value.text_size};
  }
  return {};
}

bool has_tensor(const auto& file, std::string_view part) {
  return std::ranges::any_of(file.tensors(), [&](const qj_tensor_info& tensor) {
    return std::string_view(tensor.name).find(part) != std::string_view::npos;
  });
}

// These are null for a model.
const char* other_kind(const quantjit::Gguf& file) {
  const std::string type = text_of(file, "general.type");
  const std::string architecture = text_of(file, "general.architecture");
  if (type == "adapter" || !text_of(file, "adapter.type").empty())
    return "an adapter, which llama.cpp takes with --lora";
  if (type == "imatrix" || has_tensor(file, ".in_sum2"))
    return "an importance matrix, which `jitbench quantize` takes with --imatrix";
  if (type == "mmproj" || architecture == "clip")
    return "a multimodal projector, which llama.cpp takes with --mmproj";
  if (architecture == "controlvector")
    return "a control vector, which llama.cpp takes with --control-vector";
  if (file.tensors().empty() && !text_of(file, "tokenizer.ggml.model").empty())
    return "a vocabulary without weights";
  return nullptr;
}

const char* other_kind(const quantjit::Checkpoint& file) {
  const bool is_adapter =
      file.paths()[0].stem() == "adapter_model" ||
      std::ranges::all_of(file.tensors(), [](const qj_tensor_info& tensor) {
        return std::string_view(tensor.name).find(".lora_") != std::string_view::npos;
      });
  return is_adapter && !file.tensors().empty() ? "an adapter" : nullptr;
}

}  // namespace

void require_whole_model(const ModelSource& source) {
  const char* kind = is_checkpoint(source.path) ? other_kind(quantjit::Checkpoint(source.path))
                                                : other_kind(open_gguf(source));
  if (kind != nullptr)
    fail("{} is no model, but {}; name the model that it belongs to", source.path.string(), kind);
}

}  // namespace jitbench
