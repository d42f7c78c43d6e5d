// Every tensor that the reader offers must lie inside the file.
#include "fuzzing.hpp"

using namespace quantjit;

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzzing::allowing_refusal([&] {
    const Gguf model(fuzzing::as_file(data, size));
    for (const qj_key_info& key : model.keys()) {
      fuzzing::require(key.size <= size, "a value is larger than its file");
      fuzzing::allowing_refusal([&] { model.value(key.name, key.count - 1); });
    }
    for (const qj_tensor_info& tensor : model.tensors()) {
      fuzzing::require((tensor.problem == nullptr) != (tensor.format == nullptr),
                       "a tensor has no verdict");
      if (tensor.problem != nullptr) continue;
      const AnyWeights weights = model.weights(tensor.name);
      fuzzing::require(weights.bytes().size() <= size, "a tensor is larger than its file");
      if (!weights.bytes().empty()) weights.prepack(Order::panel).dequantize();
    }
  });
  return 0;
}
