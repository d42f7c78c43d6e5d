#include <algorithm>

#include "cli/commands/commands.hpp"
#include "io/npy.hpp"
#include "io/output_file.hpp"
#include "io/progress.hpp"

namespace jitbench {

void run(const DequantOptions& options) {
  const OpenWeights source = open_weights(options.weights);
  const AnyWeights& weights = source.weights;
  OutputFile out(options.out, input_files(options.weights));
  out.write(npy_header(source.shape));

  // In pieces, since the floats of a big tensor may not fit in memory.
  constexpr std::uint64_t kWeightsPerPiece = 1 << 20;
  const std::uint64_t rows_per_piece =
      kWeightsPerPiece / std::max<std::uint64_t>(weights.in(), 1) + 1;
  const std::uint64_t experts = element_count(source.shape) == 0 ? 0 : weights.experts();
  Progress progress("dequantizing rows", experts * weights.out());
  for (std::uint64_t expert = 0; expert < experts; ++expert) {
    for (std::uint64_t first = 0; first < weights.out(); first += rows_per_piece) {
      const std::uint64_t count = std::min(rows_per_piece, weights.out() - first);
      const std::vector<float> values = weights.expert(expert).rows(first, count).dequantize();
      out.write(std::as_bytes(std::span(values)));
      progress.advance(count);
    }
  }
  out.commit();
}

}  // namespace jitbench
