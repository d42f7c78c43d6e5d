#include "overview/workload.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "io/progress.hpp"
#include "io/random_operands.hpp"
#include "io/terminal.hpp"
#include "overview/file_kind.hpp"
#include "verify/cross_check.hpp"

namespace jitbench {
namespace {

// Multiplies the whole tensor once, where it lies.
Verdict run_in_place(const Context& context, const Tensor& tensor) {
  const AnyWeights& weights = tensor.weights;
  const std::vector<float> x = random_activations(1, weights.in());
  std::vector<float> y(weights.out());
  for (std::uint64_t expert = 0; expert < weights.experts(); ++expert) {
    context.matmulWT(x, weights.expert(expert), y);
  }
  return judge(tensor.name, fallback_problem(context, weights.expert(0), 1, Activations::f32));
}

bool has_part(const Tensor& tensor, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return tensor.name.find(part) != std::string::npos; });
}

bool is_output(const Tensor& tensor) {
  return tensor.name.starts_with("output.weight") || has_part(tensor, {"lm_head.", "embed_out."});
}

bool is_expert(const Tensor& tensor) { return has_part(tensor, {"_exps.", ".experts."}); }

bool is_plain_float(const Tensor& tensor) {
  const qj_format_info info = tensor.weights.format().info();
  return info.block_weights == 1 && info.block_bytes > 1 && info.row_header_bytes == 0;
}

// Floats stay with torch, but for experts, and the vocabulary of a quantized model.
Serving serving_in_torch(const Tensor& tensor, const FormatShare& share, bool is_quantized) {
  const bool is_packed =
      !is_plain_float(tensor) || is_expert(tensor) || (is_quantized && share.output_weights > 0);
  return is_packed ? Serving() : kLeftToHost;
}

// By the names of GGUF and of transformers.
FormatShare share_of(const Tensor& tensor, const Model& model) {
  const AnyWeights& weights = tensor.weights;
  const auto all = static_cast<double>(weights.experts() * weights.out() * weights.in());
  const bool is_tied =
      (tensor.name.starts_with("token_embd.") || has_part(tensor, {"embed_tokens.", "wte."})) &&
      std::ranges::none_of(model.tensors, is_output);
  if (is_tied || is_output(tensor)) return {weights.expert(0), all, all};
  if (has_part(tensor, {"embd", "embed", "wte.", "wpe."})) return {weights.expert(0)};
  return {weights.expert(0), is_expert(tensor) ? all * model.share_of_experts : all};
}

Model open_matrices(const ModelSource& source) {
  require_whole_model(source);
  Model model = open_model(source);
  std::erase_if(model.tensors, [](const Tensor& tensor) { return tensor.shape.size() < 2; });
  if (model.tensors.empty()) fail("{} holds no usable matrix", source.path.string());
  return model;
}

}  // namespace

double FormatShare::gigabytes() const {
  const quantjit::Shape row = {.out = 1, .in = sample.in()};
  return 1e-9 * weights_a_token * sample.format().packed_size(Order::row_major, row) / row.in;
}

double gigabytes_a_token(const ModelSource& source) {
  const Model model = open_matrices(source);
  double gigabytes = 0;
  for (const Tensor& tensor : model.tensors) gigabytes += share_of(tensor, model).gigabytes();
  return gigabytes;
}

OverviewWorkload check_built_in(const Context& context, std::uint64_t size) {
  const std::vector<Format> formats =
      find_formats({"q4_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k"});
  const CrossCheck cross_check({context});
  Progress progress("checking formats", formats.size());
  OverviewWorkload workload;
  for (const Format& format : formats) {
    workload.verdict += cross_check.check(format);
    const AnyWeights weights = random_weights(format, {.out = size, .in = size});
    workload.formats.push_back({.sample = weights, .serving = serving_in_llama(weights)});
    progress.advance();
  }
  return workload;
}

OverviewWorkload check_model(const Context& context, const ModelSource& source) {
  const Model model = open_matrices(source);
  const bool emits = context.info().isa != QJ_ISA_SCALAR;
  const CrossCheck cross_check({context});
  Progress progress("running tensors", model.tensors.size());
  OverviewWorkload workload;
  Verdict runs;
  const bool is_for_torch = is_checkpoint(source.path);
  const bool is_quantized = !std::ranges::all_of(model.tensors, is_plain_float);
  using Shape = std::pair<std::uint64_t, std::uint64_t>;
  std::set<std::pair<std::uint64_t, Shape>> checked;
  std::map<std::pair<std::uint64_t, Serving>, std::map<Shape, FormatShare>> shares;
  for (const Tensor& tensor : model.tensors) {
    const AnyWeights& weights = tensor.weights;
    const std::uint64_t fingerprint = weights.format().info().fingerprint;
    const Shape shape = {weights.out(), weights.in()};
    if (emits) runs += run_in_place(context, tensor);
    if (checked.emplace(fingerprint, shape).second) workload.verdict += cross_check.check(tensor);
    progress.advance();
    const FormatShare own = share_of(tensor, model);
    if (own.weights_a_token == 0) continue;
    const Serving serving =
        is_for_torch ? serving_in_torch(tensor, own, is_quantized) : serving_in_llama(weights);
    shares[{fingerprint, serving}].try_emplace(shape, FormatShare{own.sample}).first->second += own;
  }
  for (const auto& [kind, by_shape] : shares) {
    const auto most = std::ranges::max_element(
        by_shape, {}, [](auto& entry) { return entry.second.weights_a_token; });
    FormatShare& total = workload.formats.emplace_back(
        FormatShare{.sample = most->second.sample, .serving = kind.second});
    for (const auto& [shape, share] : by_shape) total += share;
  }
  workload.is_complete = model.unusable == 0;
  std::ranges::stable_sort(workload.formats, std::greater(), &FormatShare::weights_a_token);
  workload.model_line = fmt::format(
      "{}; {} of {} matrices ran on emitted kernels; {} unusable tensors", source.path.string(),
      runs.checks - runs.failures, model.tensors.size(), model.unusable);
  workload.verdict += runs;
  return workload;
}

}  // namespace jitbench
