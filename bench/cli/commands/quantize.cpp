#include <cmath>
#include <ctime>

#include "cli/commands/commands.hpp"
#include "io/npy.hpp"
#include "io/output_file.hpp"
#include "io/progress.hpp"
#include "io/terminal.hpp"
#include "runtime/system/paths.hpp"

namespace jitbench {
namespace {

std::string round_trip_error(const AnyWeights& weights, std::span<const float> values) {
  double error = 0;
  double energy = 0;
  const float* original = values.data();
  for (std::uint64_t row = 0; row < weights.experts() * weights.out(); ++row) {
    for (const double decoded :
         weights.expert(row / weights.out()).rows(row % weights.out(), 1).dequantize()) {
      const double value = *original++;
      error += (decoded - value) * (decoded - value);
      energy += value * value;
    }
  }
  return fmt::format("RMSE {:.4g}, relative MSE {:.4g}",
                     std::sqrt(error / static_cast<double>(values.size())),
                     error == 0 ? 0 : error / energy);
}

}  // namespace

void run(const QuantizeOptions& options) {
  if (options.out.empty() && !options.is_dry_run) fail("--out is required, unless with --dry-run");
  if (is_checkpoint(options.source.path) && qj::path_exists(options.source.path)) {
    fail(
        "{} is a folder or a file of a safetensors checkpoint, but this command takes a GGUF model "
        "or a .npy matrix; make a GGUF file with llama.cpp's convert_hf_to_gguf.py, or use "
        "quantjit.torch.quantize_",
        options.source.path.string());
  }
  if (options.source.path.extension() == ".gguf" || starts_as_gguf(options.source.path))
    return quantize_model(options);
  if (!options.patterns.empty() || !options.fallback.empty() || !options.importance.empty() ||
      !options.source.types.empty() || options.is_dry_run) {
    fail(
        "--tensor, --fallback, --imatrix, --type and --dry-run are for a GGUF model; leave them "
        "out");
  }
  const Format format = find_format(options.format);
  const Array w = read_npy(options.source.path);
  if (w.shape.empty() || w.shape.size() > 3 || w.values.empty()) {
    fail(
        "{} has shape {}, but weights have the shape (K,), (N, K) or (experts, N, K), without "
        "zeros",
        options.source.path.string(), shape_text(w.shape));
  }
  Dimensions sizes = w.shape;
  sizes.insert(sizes.begin(), 3 - sizes.size(), 1);
  OutputFile out(options.out, {options.source.path, options.format});

  const Progress progress("quantizing");
  const Context context({.threads = options.threads});
  const std::uint64_t threads = context.info().threads;
  const std::clock_t start = std::clock();
  const AnyWeights weights = context.quantize(
      format, options.order, {.out = sizes[1], .in = sizes[2], .experts = sizes[0]}, w.values);
  const double cpu_seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  note_refused_threads(context, threads);
  out.write(weights.bytes());
  out.commit();

  note(fmt::format(
      "wrote {} weights of shape {} in {} order, at {:.1f} million weights a second on each thread",
      format.name(), shape_text(w.shape), name_of(options.order),
      1e-6 * static_cast<double>(w.values.size()) / cpu_seconds));
  if (options.out.extension() == ".npy")
    note("the output holds raw blocks, which NumPy cannot load; rename it");
  note("round trip: " + round_trip_error(weights, w.values));
}

}  // namespace jitbench
