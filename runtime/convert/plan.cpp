#include "runtime/convert/plan.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "formats/descriptor/catalog.hpp"
#include "formats/error.hpp"
#include "runtime/convert/plan_header.hpp"
#include "runtime/convert/tensor_names.hpp"
#include "runtime/files/gguf/carried_formats.hpp"
#include "runtime/files/gguf/missing_steps.hpp"

namespace qj {
namespace {

void summarize(Plan& plan, const Remarks& warnings) {
  Remarks choices;
  for (const auto& tensor : plan.tensors) {
    const auto& [format, reason, is_fallback, has_factor] = tensor.choice;
    if (!reason.empty() && !is_fallback)
      choices.add(tensor.name, fmt::format("{}, since {}", format ? format->name : "kept", reason));
    if (has_factor) choices.add(tensor.name, format->name + " with a factor for the whole matrix");
  }
  plan.choices = choices.lines();
  plan.warnings = warnings.lines();
}

class GgufPlanner {
 public:
  GgufPlanner(const Recipe& recipe, const GgufModel& model, Importance importance)
      : recipe_(recipe), model_(model), scaled_(model), importance_(std::move(importance)) {}

  void fill(Plan& plan) {
    std::vector<ModelMatrix> matrices;
    for (const GgufTensor& tensor : model_.tensors()) {
      if (!stays_as_it_is(tensor.record)) matrices.push_back(matrix_of(tensor.record));
    }
    const std::vector<Choice> choices = choose_formats(recipe_, matrices, warnings_);
    auto next = choices.begin();
    for (const GgufTensor& tensor : model_.tensors())
      plan.tensors.push_back(stays_as_it_is(tensor.record) ? kept(tensor)
                                                           : converted(tensor, *next++));
    std::erase_if(plan.tensors, [&](auto& tensor) { return taken_in_.contains(tensor.source); });
    if (!importance_.empty() && !is_weighed_) {
      fail(Fault::argument,
           "the importance matrix names no tensor that is quantized; use one made for this model");
    }
    summarize(plan, warnings_);
  }

 private:
  bool is_output(const GgufRecord& record) const {
    const bool is_tied = model_.find("output.weight") == nullptr;
    return record.name == (is_tied ? "token_embd.weight" : "output.weight");
  }

  ModelMatrix matrix_of(const GgufRecord& record) const {
    const bool is_lookup = record.name.ends_with("token_embd.weight");
    const GgufTensor* scale = model_.find(scale_name_of(record.name));
    return {record.name,
            is_output(record) ? Use::output
            : is_lookup       ? Use::lookup
                              : Use::layer,
            record.out,
            record.in,
            record.experts,
            scaled_.contain(record.name) && (scale == nullptr || is_plain_factor(record, *scale))};
  }

  static bool is_plain_factor(const GgufRecord& record, const GgufTensor& scale) {
    return scale.stored && scale.record.in == record.experts &&
           scale.record.out * scale.record.experts == 1;
  }

  PlannedTensor kept(const GgufTensor& tensor) {
    const GgufRecord& record = tensor.record;
    // The ids of carried formats are given anew.
    if (!tensor.stored && record.sizes.size() == record.dimensions && !is_carried_type(record.type))
      return {
          record.name, {}, record.experts * record.out * record.in, record.room.size(), &tensor};
    const bool dequantizes = recipe_.format && public_gguf_type(*recipe_.format) == 0;
    const bool is_packed = tensor.stored && !tensor.stored->format()->is_plain_floats();
    return converted(tensor, {dequantizes && is_packed ? recipe_.format : nullptr});
  }

  PlannedTensor converted(const GgufTensor& tensor, Choice choice) {
    const GgufRecord& record = tensor.record;
    if (!tensor.stored)
      fail(Fault::unsupported, "cannot read tensor {}: {}", record.name, tensor.problem);
    const FormatPtr& stored = tensor.stored->format();
    if (!choice.format) choice.format = stored;
    const bool is_anew = choice.format->content != stored->content;
    choice.has_factor &= is_anew;
    PlannedTensor planned = {
        record.name,
        choice,
        record.experts * record.out * record.in,
        bytes_in(*choice.format, {{}, {}, record.out, record.in, record.experts}),
        &tensor,
        is_anew};
    if (!is_anew) return planned;
    take_in_factors(planned);
    if (choice.format->is_plain_floats()) return planned;
    planned.importance = importance_of(record);
    if (!stored->is_plain_floats()) {
      warnings_.add(record.name,
                    "quantized before, so the losses add up; start from a float model if you can");
    }
    return planned;
  }

  // Where engines treat it as no more than a factor, the new values can do without it.
  void take_in_factors(PlannedTensor& planned) {
    const GgufTensor* scale = model_.find(scale_name_of(planned.name));
    if (scale == nullptr || !is_plain_factor(planned.source->record, *scale)) return;
    planned.source_factors.resize(scale->record.in);
    model_.weights(scale->record.name).dequantize(planned.source_factors);
    taken_in_.insert(scale);
  }

  // The output's inputs leave a norm, whose weights tell their sizes. Empty without such a norm.
  std::vector<float> importance_by_norm(const GgufRecord& record) const {
    const GgufTensor* norm = is_output(record) ? model_.find("output_norm.weight") : nullptr;
    if (norm == nullptr || !norm->stored || norm->record.in != record.in ||
        norm->record.out * norm->record.experts * record.experts != 1)
      return {};
    std::vector<float> squares(record.in);
    norm->stored->dequantize(squares);
    for (float& value : squares) value *= value;
    return std::isnormal(std::reduce(squares.begin(), squares.end())) ? squares
                                                                      : std::vector<float>();
  }

  std::vector<float> importance_of(const GgufRecord& record) {
    const auto found = importance_.find(record.name);
    if (found == importance_.end()) {
      std::vector<float> estimate = importance_by_norm(record);
      if (importance_.empty() || !estimate.empty()) return estimate;
      warnings_.add(record.name,
                    "not in the importance matrix, so large values are favoured instead");
      return {};
    }
    const std::vector<float>& values = found->second;
    if (values.size() != record.in * record.experts) {
      fail(Fault::argument,
           "the importance matrix has {} values for {}, which has {} inputs; use one made for this "
           "model",
           values.size(), record.name, record.in * record.experts);
    }
    if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x) && x >= 0; })) {
      fail(Fault::argument, "the importance of {} is negative or not finite; make the matrix again",
           record.name);
    }
    is_weighed_ = true;
    return values;
  }

  const Recipe& recipe_;
  const GgufModel& model_;
  ScaledMatrices scaled_;
  Importance importance_;
  bool is_weighed_ = false;
  std::set<const GgufTensor*> taken_in_;
  Remarks warnings_;
};

}  // namespace

Plan plan_matrices(const Recipe& recipe, std::span<const ModelMatrix> matrices) {
  Plan plan;
  Remarks warnings;
  const ModelMatrix* matrix = matrices.data();
  for (const Choice& choice : choose_formats(recipe, matrices, warnings)) {
    plan.tensors.push_back({matrix->name, choice, matrix->experts * matrix->out * matrix->in,
                            choice.format ? bytes_in(*choice.format, *matrix) : 0});
    plan.bytes += plan.tensors.back().bytes;
    ++matrix;
  }
  summarize(plan, warnings);
  return plan;
}

Plan plan_gguf(const Recipe& recipe, const GgufModel& model,
               const std::filesystem::path& importance) {
  Plan plan = {.model = std::make_unique<GgufModel>(model)};
  GgufPlanner(recipe, *plan.model, importance.empty() ? Importance() : read_importance(importance))
      .fill(plan);
  add_header(plan, recipe, importance);
  return plan;
}

}  // namespace qj
