// An input is a config.json, a null character and a safetensors file.
#include <algorithm>
#include <fstream>

#include "fuzzing.hpp"

using namespace quantjit;

namespace {

struct Folder {
  Folder() { std::filesystem::create_directory(path); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code error;
    std::filesystem::remove_all(path, error);
  }

  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("quantjit-fuzz-" + std::to_string(getpid()));
};

}  // namespace

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Folder folder;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::size_t end = std::min(input.find('\0'), size);
  std::ofstream(folder.path / "config.json") << input.substr(0, end);
  std::ofstream(folder.path / "model.safetensors") << input.substr(std::min(end + 1, size));
  fuzzing::allowing_refusal([&] {
    const Checkpoint checkpoint(folder.path);
    for (const qj_tensor_info& tensor : checkpoint.tensors()) {
      fuzzing::require((tensor.problem == nullptr) != (tensor.format == nullptr),
                       "a tensor has no verdict");
      fuzzing::allowing_refusal([&] {
        const AnyWeights weights = checkpoint.weights(tensor.name, Order::panel);
        fuzzing::require(weights.experts() * weights.out() * weights.in() <= 8 * size,
                         "a tensor is larger than its file");
        weights.dequantize();
      });
    }
  });
  return 0;
}
