#include "cli/commands/authoring.hpp"
#include "cli/options.hpp"

namespace jitbench {
namespace {

void add_kernel_choice(CLI::App& app, Isa& isa, std::uint64_t& m) {
  std::vector<Isa> emitted = all_isas();
  std::erase(emitted, Isa::scalar);
  add_choice(app, "--isa", isa, emitted, "Any of these, on any CPU (default: this CPU's best)");
  add_number(app, "--m", m, 1, kLargestSize, "Rows of x (default 1)");
}

}  // namespace

void add_options(CLI::App& app, FormatsOptions& options) {
  add_format(app, options.format, "format");
}

void add_options(CLI::App& app, ExplainOptions& options) {
  add_format(app, options.format, "format")->required();
  add_number(app, "--element", options.element, 0, kLargestSize,
             "Show where the bits of this element of a row are");
  app.add_option("--svg", options.svg, "Also draw the byte map")->type_name("FILE.svg");
  comma_list(add_choice(app, "--order", options.orders, kAllOrders, "Block orders (default all)"));
  comma_list(add_choice(app, "--act", options.modes, kAllModes, "Activations (default f32,i8)"));
  add_kernel_choice(app, options.isa, options.m);
}

void add_options(CLI::App& app, CheckOptions& options) {
  add_format(app, options.format, "format")->required();
  app.add_option("--blocks", options.blocks, "Packed weights")->required()->type_name("FILE");
  app.add_option("--expect", options.expect,
                 "What your decoder makes of them: .npy, or raw little-endian float32")
      ->required()
      ->type_name("VALUES");
  add_n(app, options.n);
  add_k(app, options.k);
  add_choice(app, "--order", options.order, kAllOrders, "The blocks' order (default row-major)");
  add_context(app, options.context);
  app.footer("Without --n and --k, the shape is that of the .npy file; raw values are one row.");
}

void add_options(CLI::App& app, DisasmOptions& options) {
  add_format(app, options.format, "format")->required();
  add_choice(app, "--order", options.order, kAllOrders, "Block order (default panel)");
  add_mode(app, options.kernel.activations);
  add_kernel_choice(app, options.kernel.isa, options.kernel.m);
  app.add_flag("--plan", options.plan, "Print the operations before registers are allocated");
}

void add_authoring_commands(CLI::App& app) {
  add_command<FormatsOptions>(app, "formats", "List the formats, or print one's descriptor");
  add_command<ExplainOptions>(app, "explain", "Show a format's bytes and how it is lowered");
  add_command<CheckOptions>(app, "check", "Compare a descriptor with your own decoder");
  add_command<DisasmOptions>(app, "disasm", "Print a kernel's instructions");
}

}  // namespace jitbench
