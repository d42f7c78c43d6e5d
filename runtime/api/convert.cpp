#include <quantjit/convert.h>

#include <random>
#include <system_error>

#include "runtime/api/dispatch_types.hpp"
#include "runtime/api/gguf.hpp"
#include "runtime/api/numbered.hpp"
#include "runtime/convert/model_writer.hpp"
#include "runtime/convert/precision.hpp"
#include "runtime/system/replacing_file.hpp"

using namespace qj;

struct qj_plan : Plan {
  explicit qj_plan(Plan plan) : Plan(std::move(plan)) {
    for (const PlannedTensor& tensor : tensors) formats.push_back({tensor.choice.format});
  }

  std::vector<qj_format> formats;
};

namespace {

constexpr std::size_t kLongestMatrixName = 1024;  // std::regex recurses along a name

FormatPtr format_or_keep(const qj_format* format) {
  return format != nullptr ? format->format : nullptr;
}

Recipe read_recipe(const qj_recipe* given) {
  const qj_recipe read = read_struct(given, "recipe");
  const int mix = enum_value(read.mix);
  if (mix < QJ_MIX_USUAL || mix > QJ_MIX_EXPERTS) fail(Fault::argument, "{} is no qj_mix", mix);
  Recipe recipe = {format_or_keep(read.format), static_cast<Mix>(mix)};
  for (const auto& [pattern, format] : required_span(read.rules, read.rule_count, "rules"))
    recipe.rules.push_back({&required(pattern, "pattern"), format_or_keep(format)});
  if (read.has_fallback != 0) recipe.fallback = format_or_keep(read.fallback);
  return recipe;
}

ModelMatrix read_model_matrix(const qj_model_matrix& matrix) {
  const int use = enum_value(matrix.use);
  if (use < QJ_USE_LAYER || use > QJ_USE_OUTPUT) fail(Fault::argument, "{} is no qj_use", use);
  std::string name = &required(matrix.name, "name");
  if (name.size() > kLongestMatrixName)
    fail(Fault::argument, "a matrix's name has at most {} bytes", kLongestMatrixName);
  return {std::move(name), static_cast<Use>(use), matrix.out, matrix.in,
          std::max<std::uint64_t>(matrix.experts, 1)};
}

const Plan& plan_with_file(const qj_plan* plan) {
  if (!required(plan, "plan").model)
    fail(Fault::argument, "this plan has no file to write; make it with qj_plan_gguf");
  return *plan;
}

}  // namespace

qj_status qj_recipe_find(const char* name, qj_mix* mix, qj_format** format) {
  return guarded([&] {
    required(format, "format") = nullptr;
    const Recipe recipe = Recipe::named(&required(name, "name"));
    required(mix, "mix") = static_cast<qj_mix>(recipe.mix);
    if (recipe.format) *format = new qj_format{recipe.format};
  });
}

qj_status qj_plan_matrices(const qj_recipe* recipe, const qj_model_matrix* matrices, uint64_t count,
                           qj_plan** plan) {
  return create(plan, [&] {
    std::vector<ModelMatrix> read;
    for (const qj_model_matrix& matrix : required_span(matrices, count, "matrices"))
      read.push_back(read_model_matrix(matrix));
    return plan_matrices(read_recipe(recipe), read);
  });
}

qj_status qj_plan_gguf(const qj_recipe* recipe, const qj_gguf* model, const char* importance,
                       qj_plan** plan) {
  return create(plan, [&] {
    return plan_gguf(read_recipe(recipe), required(model, "model"),
                     importance != nullptr ? importance : "");
  });
}

void qj_plan_destroy(qj_plan* plan) { delete plan; }

qj_status qj_plan_get_info(const qj_plan* plan, qj_plan_info* info) {
  return guarded([&] {
    write_struct(info, {.tensor_count = required(plan, "plan").tensors.size(),
                        .size = plan->bytes,
                        .choices = plan->choices.c_str(),
                        .warnings = plan->warnings.c_str(),
                        .carries_formats = plan->carries_formats ? 1U : 0U});
  });
}

qj_status qj_plan_get_tensor(const qj_plan* plan, uint64_t index, qj_planned_tensor* tensor) {
  return guarded([&] {
    const PlannedTensor& planned = numbered(required(plan, "plan").tensors, index, "tensor");
    write_struct(tensor, {.name = planned.name.c_str(),
                          .format = planned.choice.format ? &plan->formats[index] : nullptr,
                          .reason = planned.choice.reason.c_str(),
                          .weights = planned.weights,
                          .size = planned.bytes,
                          .has_factor = planned.choice.has_factor ? 1U : 0U});
  });
}

qj_status qj_format_factor(const qj_format* format, float largest, float* factor) {
  return guarded([&] {
    required(factor, "factor") = factor_for(*required(format, "format").format, std::abs(largest));
  });
}

qj_status qj_plan_write(const qj_plan* plan, qj_context* context,
                        int (*write)(void* data, const void* bytes, uint64_t size), void* data) {
  return guarded([&] {
    const Plan& model = plan_with_file(plan);
    required(write, "write");
    write_model(model, required(context, "context").pool, [&](std::span<const std::uint8_t> bytes) {
      if (!bytes.empty() && write(data, bytes.data(), bytes.size()) != 0)
        fail(Fault::file, "`write` failed, so the model is incomplete");
    });
  });
}

qj_status qj_plan_save(const qj_plan* plan, qj_context* context, const char* path,
                       int (*stop)(void* data), void* data) {
  return guarded([&] {
    const Plan& model = plan_with_file(plan);
    ThreadPool& pool = required(context, "context").pool;
    required(path, "path");
    try {
      ReplacingFile file(path, fmt::format(".quantjit-{:08x}.part", std::random_device()()),
                         ReplacingFile::Signals::wait);
      write_model(model, pool, [&](std::span<const std::uint8_t> bytes) {
        if (stop != nullptr && stop(data) != 0)
          fail(Fault::file, "`stop` ended the work, so {} is as it was", path);
        file.write(std::as_bytes(bytes));
      });
      file.commit();
    } catch (const std::system_error& error) {
      fail(Fault::file, "cannot write {}: {}", path, error.code().message());
    }
  });
}
