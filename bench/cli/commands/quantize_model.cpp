#include <algorithm>
#include <map>

#include "cli/commands/commands.hpp"
#include "io/progress.hpp"
#include "io/terminal.hpp"
#include "models/gguf_header.hpp"
#include "models/tensor_writer.hpp"

namespace jitbench {
namespace {

constexpr std::uint64_t kUsualAlignment = 32;
constexpr std::uint32_t kQuantizationVersion = 2;
// Keys that describe the source's files and types, and would be wrong of the result.
constexpr std::array<std::string_view, 4> kOutdatedKeys = {
    "split.", "general.file_type", "general.quantization_version", "quantjit.formats."};
constexpr std::string_view kImportanceKeys = "quantize.imatrix.";

// llama.cpp's names for whole files, by the type of most of their weights.
const std::map<std::uint32_t, std::uint32_t> kFileTypes = {
    {0, 0},   {1, 1},   {2, 2},   {3, 3},   {6, 8},   {7, 9},   {8, 7},   {10, 10},
    {11, 11}, {12, 14}, {13, 16}, {14, 18}, {20, 25}, {23, 30}, {30, 32}, {34, 36},
    {35, 37}, {39, 38}, {40, 39}, {41, 40}, {42, 41}, {43, 42}};

struct Share {
  std::string format;
  std::uint64_t tensors = 0;
  double weights = 0;
  double bytes = 0;
};

// By type.
std::map<std::uint32_t, Share> shares_of(const ConversionPlan& plan) {
  std::map<std::uint32_t, Share> shares;
  for (const Conversion& tensor : plan.tensors) {
    Share& share = shares[tensor.type];
    share.format = tensor.format ? tensor.format->name() : fmt::format("type {}", tensor.type);
    ++share.tensors;
    share.weights +=
        static_cast<double>(tensor.source.experts * tensor.source.out * tensor.source.in);
    share.bytes += static_cast<double>(tensor.bytes);
  }
  return shares;
}

GgufHeader make_header(const quantjit::Gguf& model, const ConversionPlan& plan,
                       const std::filesystem::path& importance) {
  const auto keys = model.keys();
  const bool is_aligned = std::ranges::any_of(keys, [](const qj_key_info& key) {
    return key.name == std::string_view("general.alignment");
  });
  GgufHeader header(is_aligned ? model.value("general.alignment").integer : kUsualAlignment);
  for (const qj_key_info& key : keys) {
    const auto starts = [&](std::string_view start) {
      return std::string_view(key.name).starts_with(start);
    };
    if (std::ranges::none_of(kOutdatedKeys, starts) &&
        (importance.empty() || !starts(kImportanceKeys)))
      header.copy_key(key);
  }
  header.add_number("general.quantization_version", kQuantizationVersion);
  const auto shares = shares_of(plan);
  const auto most =
      std::ranges::max_element(shares, {}, [](auto& entry) { return entry.second.weights; });
  if (most != shares.end() && kFileTypes.contains(most->first))
    header.add_number("general.file_type", kFileTypes.at(most->first));
  if (!importance.empty())
    header.add_string("quantize.imatrix.file", importance.filename().string());
  if (!plan.descriptors.empty()) header.add_strings(QJ_GGUF_FORMATS_KEY, plan.descriptors);
  for (const Conversion& tensor : plan.tensors)
    header.add_tensor(tensor.source, tensor.type, tensor.bytes);
  return header;
}

void summarize(const ConversionPlan& plan, const std::filesystem::path& out) {
  for (const auto& [type, share] : shares_of(plan)) {
    note(fmt::format("wrote {} tensor{} in {}: {:.1f} MB, {:.2f} bits a weight", share.tensors,
                     share.tensors == 1 ? "" : "s", share.format, share.bytes / 1e6,
                     8 * share.bytes / std::max(share.weights, 1.0)));
  }
  if (!plan.descriptors.empty())
    note(fmt::format("it carries its own formats; run it with: quantjit-run llama-server -m {}",
                     out.string()));
}

}  // namespace

void quantize_model(const QuantizeOptions& options) {
  if (options.order != Order::row_major) fail("a GGUF file is row-major; leave out --order");
  FormatRules rules(options.format, options.patterns, options.fallback);
  const quantjit::Gguf model = open_gguf(options.source);
  const Importance importance =
      options.importance.empty() ? Importance() : read_importance(options.importance);
  std::vector<std::filesystem::path> inputs = input_files(options.source);
  std::ranges::copy(rules.descriptor_files(), std::back_inserter(inputs));
  inputs.push_back(options.importance);
  OutputFile out(options.out, inputs);

  const ConversionPlan plan = plan_conversion(model, rules, importance);
  const GgufHeader header = make_header(model, plan, options.importance);
  out.write(header.bytes());
  Progress progress("quantizing tensors", plan.tensors.size());
  TensorWriter writer(model, out, Context({.threads = options.threads}).info().threads);
  for (const Conversion& tensor : plan.tensors) {
    writer.write(tensor, header.padding_after(tensor.bytes));
    progress.advance();
  }
  writer.finish();
  out.commit();
  summarize(plan, options.out);
}

}  // namespace jitbench
