#include "cli/commands/commands.hpp"
#include "io/progress.hpp"
#include "io/table.hpp"
#include "io/terminal.hpp"
#include "verify/contexts.hpp"
#include "verify/cross_check.hpp"

namespace jitbench {
namespace {

Verdict verify_formats(const VerifyOptions& options) {
  const std::vector<Format> formats =
      find_formats(options.formats.empty() ? Format::names() : options.formats);
  const CrossCheck cross_check(create_contexts(options.context, /*with_scalar=*/true));
  Progress progress("verifying formats", formats.size());
  Verdict total;
  std::vector<Row> rows;
  for (const Format& format : formats) {
    const Verdict verdict = cross_check.check(format);
    rows.push_back({format.name(), verdict.summary()});
    total += verdict;
    progress.advance();
  }
  print_table({{"format"}, {"result"}}, rows);
  return total;
}

Verdict verify_model(const VerifyOptions& options) {
  const Model model = open_model(options.model);
  const CrossCheck cross_check(create_contexts(options.context, /*with_scalar=*/false));
  Progress progress("verifying tensors", model.tensors.size());
  Verdict total;
  std::vector<Row> rows;
  for (const Tensor& tensor : model.tensors) {
    const Verdict verdict = cross_check.check(tensor);
    rows.push_back(
        {tensor.name, tensor.weights.format().name(), shape_text(tensor.shape), verdict.summary()});
    total += verdict;
    progress.advance();
  }
  print_table({{"tensor"}, {"format"}, {"shape"}, {"result"}}, rows);
  print_line(fmt::format("Tensors: {} checked, {} unusable", model.tensors.size(), model.unusable));
  return total;
}

}  // namespace

void run(const VerifyOptions& options) {
  const Verdict total =
      options.model.path.empty() ? verify_formats(options) : verify_model(options);
  print_line("Total: " + total.summary());
  total.require_success();
}

}  // namespace jitbench
