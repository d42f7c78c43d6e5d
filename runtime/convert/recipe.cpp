#include "runtime/convert/recipe.hpp"

#include <algorithm>
#include <queue>
#include <regex>

#include "formats/descriptor/catalog.hpp"
#include "formats/descriptor/format_path.hpp"
#include "formats/error.hpp"
#include "runtime/convert/precision.hpp"
#include "runtime/convert/tensor_names.hpp"
#include "runtime/ops/weights.hpp"

namespace qj {
namespace {

constexpr std::pair<std::string_view, Mix> kSuffixes[] = {
    {"_s", Mix::small}, {"_m", Mix::medium}, {"_l", Mix::large}, {"_moe", Mix::experts}};
// People know these names as short for NAME_m.
constexpr std::string_view kUsuallyMedium[] = {"q2_k", "q3_k", "q4_k", "q5_k"};

// Formats that every engine reads, the smallest first: those with short blocks, and all that a
// sensitive matrix may rise to.
constexpr std::string_view kFallbacks[] = {"iq4_nl", "q5_0", "q5_1", "q8_0", "f16", "f32"};
constexpr std::string_view kSteps[] = {"q3_k", "q4_k", "iq4_nl", "q5_k", "q5_0", "q6_k", "q8_0"};
constexpr std::string_view kOutputFormat = "q6_k";
constexpr std::string_view kFinestStep = "q8_0";

constexpr double kSpareShare = 0.025;  // of the model's bytes, which every mix may add
constexpr double kStepGain = 0.6;      // a step leaves at most this share of the error

// What rounding a matrix adds to a model's divergence, in no unit. It hardly depends on its size.
double sensitivity(const ModelMatrix& matrix, std::uint64_t layers) {
  if (matrix.use != Use::layer) return matrix.use == Use::output ? 20 : 2;
  const Role role = role_of(matrix.name);
  constexpr double kByRole[] = {1, 5, 4, 0.45, 0.6, 1.4, 1.4, 3.5};
  const double depth =
      static_cast<double>(layer_of(matrix.name).value_or(0)) / static_cast<double>(layers);
  const bool is_late_feed_forward = depth >= 0.85 && role >= Role::gate;
  return kByRole[static_cast<int>(role)] * (depth < 0.5 || is_late_feed_forward ? 1 : 0.45);
}

bool fits(const Format& format, const ModelMatrix& matrix) {
  return matrix.in % format.in_multiple == 0;
}

class Chooser {
 public:
  Chooser(const Recipe& recipe, std::span<const ModelMatrix> matrices, Remarks& warnings)
      : recipe_(recipe), mix_(recipe.settled_mix()), matrices_(matrices), warnings_(warnings) {
    for (const ModelMatrix& matrix : matrices)
      layers_ = std::max(layers_, layer_of(matrix.name).value_or(0) + 1);
  }

  std::vector<Choice> choose() {
    const std::vector<const Recipe::Rule*> rules = match_rules();
    std::vector<std::size_t> open;  // to the mix
    for (std::size_t i = 0; i < matrices_.size(); ++i) {
      const bool is_literal = rules[i] != nullptr || mix_ == Mix::pure;
      const FormatPtr& wanted = rules[i] != nullptr ? rules[i]->format : recipe_.format;
      choices_.push_back(is_literal ? fitted(matrices_[i], wanted) : start_of(matrices_[i]));
      if (!is_literal && choices_[i].format) open.push_back(i);
    }
    if (mix_ != Mix::experts) spend(budget_for(open), open);
    for (std::size_t i = 0; i < matrices_.size(); ++i) settle(matrices_[i], choices_[i]);
    return std::move(choices_);
  }

 private:
  // The first rule that matches each matrix, or null.
  std::vector<const Recipe::Rule*> match_rules() const {
    std::vector<const Recipe::Rule*> matched(matrices_.size());
    for (const Recipe::Rule& rule : recipe_.rules) {
      const std::regex pattern = compiled(rule.pattern);
      for (std::size_t i = 0; i < matrices_.size(); ++i) {
        if (matched[i] == nullptr && std::regex_search(matrices_[i].name, pattern))
          matched[i] = &rule;
      }
      if (std::ranges::count(matched, &rule) != 0) continue;
      fail(Fault::argument,
           "the pattern '{}' matches no matrix that can be quantized and that an earlier pattern "
           "leaves; correct or remove it",
           rule.pattern);
    }
    return matched;
  }

  static std::regex compiled(const std::string& pattern) {
    try {
      return std::regex(pattern);
    } catch (const std::regex_error& error) {
      fail(Fault::argument, "'{}' is no regular expression ({}); write .* for any text", pattern,
           error.what());
    }
  }

  const Precision& precision(const FormatPtr& format) {
    if (!precisions_.contains(format)) precisions_[format] = precision_of(*format);
    return precisions_[format];
  }

  Choice fitted(const ModelMatrix& matrix, const FormatPtr& wanted) const {
    if (!wanted || fits(*wanted, matrix)) return {wanted};
    return {fallback_for(matrix, *wanted),
            fmt::format("rows of {} do not fit {}, which needs a multiple of {}", matrix.in,
                        wanted->name, wanted->in_multiple),
            true};
  }

  FormatPtr fallback_for(const ModelMatrix& matrix, const Format& wanted) const {
    if (const auto& given = recipe_.fallback; given && (!*given || fits(**given, matrix)))
      return *given;
    for (const std::string_view name : kFallbacks) {
      // Short blocks spend more of their bits on scales, so a mix asks for more.
      FormatPtr format = builtin_named(name);
      const double more = format->bits_per_weight() - wanted.bits_per_weight();
      if (fits(*format, matrix) && (more > 0 || (more == 0 && mix_ == Mix::pure))) return format;
    }
    return builtin_named("f32");
  }

  // The smallest step that is larger than `from`, and has at most that error. Null if none has.
  FormatPtr step_to(double error, const Format& from, const ModelMatrix& matrix) {
    for (const std::string_view name : kSteps) {
      FormatPtr step = builtin_named(name);
      if (fits(*step, matrix) && step->bits_per_weight() > from.bits_per_weight() &&
          precision(step).error <= error)
        return step;
    }
    return nullptr;
  }

  FormatPtr next_step(const FormatPtr& from, const ModelMatrix& matrix) {
    return step_to(kStepGain * precision(from).error, *from, matrix);
  }

  double output_error() { return precision(builtin_named(kOutputFormat)).error; }

  // What a matrix gets whatever the budget is.
  Choice start_of(const ModelMatrix& matrix) {
    if (!recipe_.format) return {};
    if (steers_the_model(matrix.name)) return {nullptr, "it is small, and steers the model"};
    if (mix_ == Mix::experts && matrix.experts == 1) {
      Choice finest = fitted(matrix, builtin_named(kFinestStep));
      return finest.is_fallback ? finest : Choice{finest.format, "it holds no experts"};
    }
    Choice choice = fitted(matrix, recipe_.format);
    if (!choice.format) return choice;
    const Precision own = precision(choice.format);
    if (matrix.use == Use::output && own.error > output_error()) {
      if (FormatPtr step = step_to(output_error(), *choice.format, matrix))
        return {step, "every token's odds come straight from it"};
    }
    if (own.wants_factor && !matrix.takes_factor) {
      FormatPtr step = step_to(own.error, *choice.format, matrix);
      return {
          step ? step : builtin_named("f32"),
          fmt::format("{} needs a factor, which its engine would not apply", choice.format->name)};
    }
    return choice;
  }

  // The sizes of the mixes are those that people know. A medium one could raise half of the value
  // and down matrices by two steps, and a large one all.
  double budget_for(std::span<const std::size_t> open) {
    double bytes = 0;
    double raising = 0;
    for (const std::size_t i : open) {
      const ModelMatrix& matrix = matrices_[i];
      const auto own = static_cast<double>(bytes_in(*choices_[i].format, matrix));
      bytes += own;
      const Role role = role_of(matrix.name);
      if (role != Role::value && role != Role::joined_attention && role != Role::down) continue;
      FormatPtr raised = choices_[i].format;
      for (int steps = 0; steps < 2 && precision(raised).error > output_error(); ++steps) {
        if (FormatPtr next = next_step(raised, matrix)) raised = next;
      }
      raising += static_cast<double>(bytes_in(*raised, matrix)) - own;
    }
    const double share = mix_ == Mix::large ? 1 : mix_ == Mix::medium ? 0.5 : 0;
    return kSpareShare * bytes + share * raising;
  }

  // Takes the steps that gain most for their bytes, as long as they can be paid for.
  void spend(double budget, std::span<const std::size_t> open) {
    struct Offer {
      double worth;
      std::size_t matrix;
      FormatPtr format;
      double cost;
      // Of equal offers, the earlier matrix wins.
      bool operator<(const Offer& other) const {
        return std::pair(worth, other.matrix) < std::pair(other.worth, matrix);
      }
    };
    std::priority_queue<Offer> offers;
    const auto offer = [&](std::size_t i) {
      const ModelMatrix& matrix = matrices_[i];
      const FormatPtr& from = choices_[i].format;
      const FormatPtr to = next_step(from, matrix);
      if (!to) return;
      const double cost = std::max(
          static_cast<double>(bytes_in(*to, matrix)) - static_cast<double>(bytes_in(*from, matrix)),
          1.0);
      const double gain = precision(from).error - precision(to).error;
      offers.push({sensitivity(matrix, layers_) * gain / cost, i, to, cost});
    };
    std::ranges::for_each(open, offer);
    while (!offers.empty()) {
      const Offer best = offers.top();
      offers.pop();
      if (best.cost > budget) continue;
      budget -= best.cost;
      choices_[best.matrix] = {best.format, "it is sensitive for its size"};
      offer(best.matrix);
    }
  }

  void settle(const ModelMatrix& matrix, Choice& choice) {
    if (choice.is_fallback) {
      warnings_.add(matrix.name, fmt::format("{}; {}", choice.reason,
                                             choice.format ? "using " + choice.format->name
                                                           : "keeping their format"));
    }
    if (!choice.format || !precision(choice.format).wants_factor) return;
    choice.has_factor = matrix.takes_factor;
    if (choice.has_factor) return;
    warnings_.add(matrix.name,
                  fmt::format("its engine would apply no factor, without which {} loses small "
                              "weights; give it another format",
                              choice.format->name));
  }

  const Recipe& recipe_;
  Mix mix_;
  std::span<const ModelMatrix> matrices_;
  Remarks& warnings_;
  std::uint64_t layers_ = 1;
  std::vector<Choice> choices_;
  std::map<FormatPtr, Precision> precisions_;
};

}  // namespace

Recipe Recipe::named(std::string_view name) {
  const std::string lower = lower_case(name);
  if (lower == "keep") return {};
  const auto is_format = [](std::string_view text) {
    return find_on_path(text) || builtin_named(text);
  };
  for (const auto& [suffix, mix] : kSuffixes) {
    if (!lower.ends_with(suffix) || is_format(lower)) continue;
    const std::string stem = lower.substr(0, lower.size() - suffix.size());
    if (is_format(stem)) return {find_format(stem), mix};
  }
  return {find_format(name)};
}

Mix Recipe::settled_mix() const {
  if (mix != Mix::usual) return mix;
  if (!format || format->is_plain_floats()) return Mix::pure;
  const auto is_it = [&](std::string_view name) {
    return builtin_named(name)->content == format->content;
  };
  return std::ranges::any_of(kUsuallyMedium, is_it) ? Mix::medium : Mix::small;
}

std::string Remarks::lines() const {
  std::string lines;
  for (const auto& [what, names] : tensors_) {
    const std::string more = names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "";
    std::string line = fmt::format("{}{}: {}", names[0], more, what);
    mask_control_characters(line);
    lines += line + '\n';
  }
  return lines;
}

std::vector<Choice> choose_formats(const Recipe& recipe, std::span<const ModelMatrix> matrices,
                                   Remarks& warnings) {
  return Chooser(recipe, matrices, warnings).choose();
}

std::uint64_t bytes_in(const Format& format, const ModelMatrix& matrix) {
  return packed_size(Geometry(format, Order::row_major, matrix.out, matrix.in), matrix.experts);
}

}  // namespace qj
