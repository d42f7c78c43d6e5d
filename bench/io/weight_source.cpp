#include "io/weight_source.hpp"

#include "io/terminal.hpp"

namespace jitbench {
namespace {

OpenWeights open_model_weights(const WeightSource& source) {
  const Tensor tensor = open_tensor(source.file, *source.tensor);
  if (!source.expert) return {{}, tensor.weights, tensor.shape};
  const AnyWeights expert = tensor.weights.expert(*source.expert);
  return {{}, expert, {expert.out(), expert.in()}};
}

OpenWeights open_raw_weights(const WeightSource& source) {
  if (source.format.empty() || source.n == 0 || source.k == 0) {
    fail("give --tensor NAME for a model, or --format, --n, --k and --order for raw blocks");
  }
  if (!source.order) {
    fail(
        "raw blocks need --order, since no block order is ever assumed: row-major (as in GGUF), "
        "input-major or panel");
  }
  const Format format = find_format(source.format);
  const quantjit::Shape shape{.out = source.n, .in = source.k};
  const std::uint64_t size = format.packed_size(*source.order, shape);
  const InputFile file = open_input(source.file.path);
  if (file.bytes.size() != size) {
    fail(
        "{} has {} bytes, but {} x {} {} weights in {} order take {}; check --format, --n, --k and "
        "--order",
        source.file.path.string(), file.bytes.size(), source.n, source.k, format.name(),
        name_of(*source.order), size);
  }
  return {file, AnyWeights(format, *source.order, shape, file.bytes), {source.n, source.k}};
}

}  // namespace

OpenWeights open_weights(const WeightSource& source) {
  return source.tensor ? open_model_weights(source) : open_raw_weights(source);
}

std::vector<std::filesystem::path> input_files(const WeightSource& source) {
  if (source.tensor) return input_files(source.file);
  return {source.file.path, source.format};
}

}  // namespace jitbench
