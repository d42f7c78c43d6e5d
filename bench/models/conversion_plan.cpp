#include "models/conversion_plan.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "io/terminal.hpp"
#include "models/kept_tensors.hpp"

namespace jitbench {
namespace {

bool is_plain_floats(const Format& format) {
  const qj_format_info info = format.info();
  return info.block_weights == 1 && info.block_bytes >= 2;
}

class Planner {
 public:
  Planner(const quantjit::Gguf& model, FormatRules& rules, const Importance& importance)
      : model_(model), rules_(rules), importance_(importance) {}

  ConversionPlan plan() {
    for (const qj_tensor_info& tensor : model_.tensors()) plan_.tensors.push_back(convert(tensor));
    rules_.require_all_used();
    const auto is_weighed = [](const Conversion& tensor) { return !tensor.importance.empty(); };
    if (!importance_.empty() && std::ranges::none_of(plan_.tensors, is_weighed))
      fail("the importance matrix names no tensor that is quantized; use one made for this model");
    for (const auto& [what, names] : remarks_) {
      note(fmt::format("{}{}: {}", printable(names[0]),
                       names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "",
                       what));
    }
    return std::move(plan_);
  }

 private:
  Conversion convert(const qj_tensor_info& tensor) {
    const bool stays = stays_as_it_is(tensor);
    const std::optional<Format> stored = stored_format(tensor);
    if (!stored) {
      // The ids of carried formats are given anew.
      if (stays && tensor.sizes != nullptr && tensor.gguf_type < QJ_GGUF_FIRST_CARRIED_TYPE)
        return {.source = tensor,
                .type = static_cast<std::uint32_t>(tensor.gguf_type),
                .bytes = tensor.size};
      fail("cannot read tensor {}: {}", printable(tensor.name), tensor.problem);
    }
    const Format format = !stays ? chosen_for(tensor).value_or(*stored)
                          : rules_.dequantizes() && !is_plain_floats(*stored) ? Format::find("f32")
                                                                              : *stored;
    Conversion conversion = {
        .source = tensor,
        .format = format,
        .is_quantized_anew = format != *stored,
        .type = type_of(format),
        .bytes = format.packed_size(Order::row_major, {tensor.out, tensor.in, tensor.experts})};
    if (!conversion.is_quantized_anew || is_plain_floats(format)) return conversion;
    require_writable(format);
    conversion.importance = importance_of(tensor);
    if (!is_plain_floats(*stored)) {
      remark(tensor, "quantized before, so the losses add up; start from a float model if you can");
    }
    return conversion;
  }

  std::optional<Format> stored_format(const qj_tensor_info& tensor) const {
    try {
      return model_.format(blocks_name(tensor));
    } catch (const quantjit::Error& error) {
      if (error.status() != QJ_ERROR_UNSUPPORTED) throw;
      return {};
    }
  }

  std::optional<Format> chosen_for(const qj_tensor_info& tensor) {
    std::optional<Format> wanted = rules_.wanted_for(tensor.name);
    if (!wanted || tensor.in % wanted->info().in_multiple == 0) return wanted;
    std::optional<Format> fallback = rules_.fallback_for(*wanted, tensor.in);
    remark(tensor, fmt::format("rows of {} do not fit {}, which needs a multiple of {}; {}",
                               tensor.in, wanted->name(), wanted->info().in_multiple,
                               fallback ? "using " + fallback->name() : "keeping their format"));
    return fallback;
  }

  void require_writable(const Format& format) {
    if (!writable_.insert(format.info().fingerprint).second) return;
    AnyWeights::quantize(format, Order::row_major, {0, format.info().in_multiple}, {});
  }

  std::span<const float> importance_of(const qj_tensor_info& tensor) {
    if (importance_.empty()) return {};
    const auto found = importance_.find(tensor.name);
    if (found == importance_.end()) {
      remark(tensor, "not in the importance matrix, so large values are favoured instead");
      return {};
    }
    if (found->second.size() != tensor.in * tensor.experts) {
      fail(
          "the importance matrix has {} values for {}, which has {} inputs; use one made for this "
          "model",
          found->second.size(), printable(tensor.name), tensor.in * tensor.experts);
    }
    return found->second;
  }

  std::uint32_t type_of(const Format& format) {
    const auto [known, is_new] = types_.try_emplace(format.info().fingerprint);
    if (!is_new) return known->second;
    const std::int64_t id = qj_format_public_gguf_type(format.handle());
    if (id >= 0) return known->second = id;
    if (plan_.descriptors.size() == QJ_GGUF_MOST_CARRIED_FORMATS)
      fail("a model can carry {} formats of its own; use fewer", QJ_GGUF_MOST_CARRIED_FORMATS);
    plan_.descriptors.emplace_back(format.info().descriptor);
    return known->second = QJ_GGUF_FIRST_CARRIED_TYPE + plan_.descriptors.size() - 1;
  }

  void remark(const qj_tensor_info& tensor, const std::string& what) {
    remarks_[what].emplace_back(tensor.name);
  }

  const quantjit::Gguf& model_;
  FormatRules& rules_;
  const Importance& importance_;
  ConversionPlan plan_;
  std::map<std::uint64_t, std::uint32_t> types_;  // by fingerprint
  std::set<std::uint64_t> writable_;
  std::map<std::string, std::vector<std::string>> remarks_;  // and the tensors that they concern
};

}  // namespace

ConversionPlan plan_conversion(const quantjit::Gguf& model, FormatRules& rules,
                               const Importance& importance) {
  return Planner(model, rules, importance).plan();
}

}  // namespace jitbench
