#include "overview/workload.hpp"

#include <algorithm>
#include <map>

#include "io/progress.hpp"
#include "io/random_operands.hpp"
#include "io/terminal.hpp"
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

// By the names of GGUF and of transformers.
FormatShare share_of(const Tensor& tensor, const Model& model) {
  const AnyWeights& weights = tensor.weights;
  const auto all = static_cast<double>(weights.experts() * weights.out() * weights.in());
  const bool is_tied =
      (tensor.name.starts_with("token_embd.") || has_part(tensor, {"embed_tokens.", "wte."})) &&
      std::ranges::none_of(model.tensors, is_output);
  if (is_tied || is_output(tensor)) return {weights.expert(0), all, all};
  if (has_part(tensor, {"embd", "embed", "wte.", "wpe."})) return {weights.expert(0)};
  return {weights.expert(0),
          has_part(tensor, {"_exps.", ".experts."}) ? all * model.share_of_experts : all};
}

}  // namespace

OverviewWorkload check_built_in(const Context& context, std::uint64_t size) {
  const std::vector<Format> formats =
      find_formats({"q4_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k"});
  const CrossCheck cross_check({context});
  Progress progress("checking formats", formats.size());
  OverviewWorkload workload;
  for (const Format& format : formats) {
    workload.verdict += cross_check.check(format);
    workload.formats.push_back({random_weights(format, {.out = size, .in = size})});
    progress.advance();
  }
  return workload;
}

OverviewWorkload check_model(const Context& context, const ModelSource& source) {
  Model model = open_model(source);
  std::erase_if(model.tensors, [](const Tensor& tensor) { return tensor.shape.size() < 2; });
  if (model.tensors.empty()) fail("{} holds no usable matrix", source.path.string());

  const bool emits = context.info().isa != QJ_ISA_SCALAR;
  const CrossCheck cross_check({context});
  Progress progress("running tensors", model.tensors.size());
  OverviewWorkload workload;
  Verdict runs;
  // By fingerprint, and then by shape.
  std::map<std::uint64_t, std::map<std::pair<std::uint64_t, std::uint64_t>, FormatShare>> shares;
  for (const Tensor& tensor : model.tensors) {
    const AnyWeights& weights = tensor.weights;
    if (emits) runs += run_in_place(context, tensor);
    const FormatShare own = share_of(tensor, model);
    const auto [entry, is_new] = shares[weights.format().info().fingerprint].try_emplace(
        {weights.out(), weights.in()}, FormatShare{own.sample});
    if (is_new) workload.verdict += cross_check.check(tensor);
    entry->second += own;
    progress.advance();
  }
  for (const auto& [fingerprint, by_shape] : shares) {
    const auto most = std::ranges::max_element(
        by_shape, {}, [](auto& entry) { return entry.second.weights_a_token; });
    FormatShare& total = workload.formats.emplace_back(FormatShare{most->second.sample});
    for (const auto& [shape, share] : by_shape) total += share;
  }
  std::ranges::stable_sort(workload.formats, std::greater(), &FormatShare::weights_a_token);
  workload.model_line = fmt::format(
      "{}; {} of {} matrices ran on emitted kernels; {} unusable tensors", source.path.string(),
      runs.checks - runs.failures, model.tensors.size(), model.unusable);
  workload.verdict += runs;
  return workload;
}

}  // namespace jitbench
