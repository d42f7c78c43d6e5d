#include "cli/commands/commands.hpp"
#include "io/npy.hpp"
#include "io/output_file.hpp"
#include "io/progress.hpp"
#include "io/terminal.hpp"

namespace jitbench {

void run(const MatmulOptions& options) {
  const Context context(options.context);
  note_profile_problems(context.info());
  const OpenWeights source = open_weights(options.weights);
  AnyWeights weights = source.weights;
  if (weights.experts() > 1) {
    fail("the tensor holds {} experts; choose one with --expert, counting from 0",
         weights.experts());
  }
  const Array x = read_npy(options.x);
  if (x.shape.empty() || x.shape.back() != weights.in()) {
    fail("{} has shape {}, but weights of shape {} need its last dimension to be {}",
         options.x.string(), shape_text(x.shape), shape_text(source.shape), weights.in());
  }
  std::vector<std::filesystem::path> inputs = input_files(options.weights);
  inputs.push_back(options.x);
  OutputFile out(options.out, inputs);

  Dimensions y_shape(x.shape.begin(), x.shape.end() - 1);
  const std::uint64_t m = element_count(y_shape);
  y_shape.push_back(weights.out());
  std::vector<float> y(element_count(y_shape));

  const Progress progress("multiplying");
  if (options.prepack) weights = context.prepack(weights, *options.prepack);
  note_if_interpreted(context.kernel(weights, m, options.mode), options.context.isa);
  context.matmulWT(x.values, weights, y, options.mode);

  out.write(npy_header(y_shape));
  out.write(std::as_bytes(std::span(y)));
  out.commit();
}

}  // namespace jitbench
