#include "cli/commands/commands.hpp"
#include "cli/options.hpp"

namespace jitbench {

void add_options(CLI::App& app, VerifyOptions& options) {
  CLI::Option* model = add_model(app, options.model);
  comma_list(add_format(app, options.formats))->excludes(model);
  add_context(app, options.context);
}

void add_options(CLI::App& app, QuantizeOptions& options) {
  add_npy(app, "weights", options.values, "W as floats, of shape (N, K)");
  add_format(app, options.format)->required();
  add_choice(app, "--order", options.order, kAllOrders,
             "The block order to write; row-major, as in GGUF, by default");
  app.add_option("--out", options.out, "Receives the raw blocks")->required()->type_name("FILE");
}

void add_options(CLI::App& app, DequantOptions& options) {
  add_weights(app, options.weights);
  add_npy(app, "--out", options.out, "Receives W as float32, of shape (N, K)");
}

void add_options(CLI::App& app, MatmulOptions& options) {
  add_weights(app, options.weights);
  add_npy(app, "--x", options.x, "Activations of shape (..., K)");
  add_npy(app, "--out", options.out, "Receives y as float32, of shape (..., N)");
  add_mode(app, options.mode);
  add_choice(app, "--prepack", options.prepack, kAllOrders, "Repack the weights first");
  add_context(app, options.context);
}

void add_matmul_commands(CLI::App& app) {
  add_command<VerifyOptions>(app, "verify", "Compare every kernel with the interpreter");
  add_command<QuantizeOptions>(app, "quantize", "Encode floats as blocks");
  add_command<DequantOptions>(app, "dequant", "Decode weights to floats");
  add_command<MatmulOptions>(app, "matmul", "Compute y = x * W^T");
}

}  // namespace jitbench
