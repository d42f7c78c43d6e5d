#include "cli/commands/commands.hpp"
#include "cli/options.hpp"

namespace jitbench {

void add_options(CLI::App& app, VerifyOptions& options) {
  CLI::Option* model = add_model(app, options.model);
  comma_list(add_format(app, options.formats))->excludes(model);
  add_context(app, options.context);
}

void add_options(CLI::App& app, QuantizeOptions& options) {
  app.add_option("weights", options.source.path, "MODEL.gguf, or W.npy: floats of shape (N, K)")
      ->required()
      ->type_name("FILE");
  add_format(app, options.format)
      ->required()
      ->description("A format or its descriptor's path; for a model also a mix, such as q4_k_m");
  app.add_flag("--pure", options.is_pure, "Give sensitive matrices no more bits than the others");
  app.add_flag("--dry-run", options.is_dry_run,
               "List each tensor's format and the file's size, and write nothing");
  repeatable(app.add_option("--tensor", options.patterns,
                            "The format, or `keep`, for the matrices whose names match a regular "
                            "expression; the first match holds"))
      ->type_name("PATTERN=FORMAT");
  add_format(app, options.fallback, "--fallback")
      ->description("The format for rows that do not fit theirs");
  app.add_option("--imatrix", options.importance, "An importance matrix from llama-imatrix")
      ->type_name("FILE");
  add_types(app, options.source);
  add_threads(app, options.threads);
  add_choice(app, "--order", options.order, kAllOrders,
             "The block order to write; row-major, as in GGUF, by default");
  app.add_option("--out", options.out, "Receives the model, or the raw blocks")->type_name("FILE");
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
  add_command<QuantizeOptions>(app, "quantize", "Quantize a whole model, or one matrix");
  add_command<DequantOptions>(app, "dequant", "Decode weights to floats");
  add_command<MatmulOptions>(app, "matmul", "Compute y = x * W^T");
}

}  // namespace jitbench
