#include <quantjit/convert.hpp>

#include <map>

#include "cli/commands/commands.hpp"
#include "io/output_file.hpp"
#include "io/progress.hpp"
#include "io/table.hpp"
#include "io/terminal.hpp"

namespace jitbench {
namespace {

constexpr std::uint64_t kMegabyte = 1000000;

std::optional<Format> format_or_keep(const std::string& name_or_path,
                                     std::vector<std::filesystem::path>& inputs) {
  if (name_or_path == "keep") return {};
  inputs.emplace_back(name_or_path);
  return find_format(name_or_path);
}

// Adds the descriptors that it may have read to `inputs`.
quantjit::Recipe recipe_of(const QuantizeOptions& options,
                           std::vector<std::filesystem::path>& inputs) {
  quantjit::Recipe recipe = is_descriptor_path(options.format)
                                ? quantjit::Recipe{format_or_keep(options.format, inputs)}
                                : quantjit::Recipe::find(options.format);
  if (options.is_pure) recipe.mix = QJ_MIX_PURE;
  for (const std::string& text : options.patterns) {
    const std::size_t equals = text.rfind('=');
    if (equals == std::string::npos || equals == 0 || equals + 1 == text.size())
      fail("--tensor {} is not PATTERN=FORMAT; write, for example, --tensor attn_v=q6_k", text);
    recipe.rules.emplace_back(text.substr(0, equals),
                              format_or_keep(text.substr(equals + 1), inputs));
  }
  if (!options.fallback.empty()) recipe.fallback = format_or_keep(options.fallback, inputs);
  return recipe;
}

std::string format_of(const qj_planned_tensor& tensor) {
  if (tensor.format == nullptr) return "its own type";
  qj_format_info info = QJ_INIT(qj_format_info);
  qj_format_get_info(tensor.format, &info);
  return info.name;
}

std::string megabytes(std::uint64_t bytes, int digits = 1) {
  return fmt::format("{:.{}f}", static_cast<double>(bytes) / kMegabyte, digits);
}

void note_lines(const char* lines) {
  if (const std::string text = lines; !text.empty()) note(text.substr(0, text.size() - 1));
}

void list_tensors(const quantjit::Plan& plan) {
  std::vector<Row> rows;
  for (const qj_planned_tensor& tensor : plan.tensors()) {
    rows.push_back({printable(tensor.name),
                    format_of(tensor) + (tensor.has_factor != 0 ? " x factor" : ""),
                    megabytes(tensor.size, 3), tensor.reason});
  }
  print_table({{"tensor"}, {"format"}, {"MB", true}, {"why"}}, rows);
  print_line(fmt::format("the file would have {} bytes ({} MB)", plan.info().size,
                         megabytes(plan.info().size)));
}

void summarize(const quantjit::Plan& plan, const std::filesystem::path& out) {
  struct Total {
    std::uint64_t tensors = 0;
    std::uint64_t weights = 0;
    std::uint64_t bytes = 0;
  };
  std::map<std::string, Total> totals;
  for (const qj_planned_tensor& tensor : plan.tensors()) {
    Total& total = totals[format_of(tensor)];
    total = {total.tensors + 1, total.weights + tensor.weights, total.bytes + tensor.size};
  }
  for (const auto& [format, total] : totals) {
    note(fmt::format("wrote {} tensor{} in {}: {} MB, {:.2f} bits a weight", total.tensors,
                     total.tensors == 1 ? "" : "s", format, megabytes(total.bytes),
                     8.0 * static_cast<double>(total.bytes) /
                         std::max(static_cast<double>(total.weights), 1.0)));
  }
  if (plan.info().carries_formats != 0)
    note(fmt::format("it carries its own formats; run it with: quantjit-run llama-server -m {}",
                     out.string()));
}

}  // namespace

void quantize_model(const QuantizeOptions& options) {
  if (options.order != Order::row_major) fail("a GGUF file is row-major; leave out --order");
  std::vector<std::filesystem::path> inputs = input_files(options.source);
  inputs.push_back(options.importance);
  const quantjit::Plan plan(recipe_of(options, inputs), open_gguf(options.source),
                            options.importance);
  note_lines(plan.info().warnings);
  if (options.is_dry_run) return list_tensors(plan);
  OutputFile out(options.out, inputs);
  note_lines(plan.info().choices);

  Progress progress("writing megabytes", plan.info().size / kMegabyte);
  std::uint64_t written = 0;
  const Context context({.threads = options.threads});
  const std::uint64_t threads = context.info().threads;
  plan.write(context, [&](std::span<const std::byte> bytes) {
    out.write(bytes);
    progress.advance((written % kMegabyte + bytes.size()) / kMegabyte);
    written += bytes.size();
  });
  note_refused_threads(context, threads);
  out.commit();
  summarize(plan, options.out);
}

}  // namespace jitbench
