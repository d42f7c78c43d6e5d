// The C++20 face of convert.h.
#pragma once

#include <quantjit/convert.h>

#include <quantjit/quantjit.hpp>

#include <exception>

namespace quantjit {

// Where there is no format, a matrix keeps the one that it has.
struct Recipe {
  std::optional<Format> format;
  qj_mix mix = QJ_MIX_USUAL;
  std::vector<std::pair<std::string, std::optional<Format>>> rules;
  std::optional<std::optional<Format>> fallback;

  static Recipe find(const std::string& name) {
    Recipe recipe;
    const auto found = detail::make(qj_format_destroy, qj_recipe_find, name.c_str(), &recipe.mix);
    if (found) recipe.format = Format(found);
    return recipe;
  }
};

class Plan {
 public:
  Plan(const Recipe& recipe, const Gguf& model, const std::filesystem::path& importance = {})
      : handle_(create(recipe, qj_plan_gguf, model.handle(),
                       importance.empty() ? nullptr : detail::path_text(importance).c_str())) {}
  Plan(const Recipe& recipe, std::span<const qj_model_matrix> matrices)
      : handle_(create(recipe, qj_plan_matrices, matrices.data(), matrices.size())) {}

  Info<qj_plan_info> info() const { return detail::info<qj_plan_info>(qj_plan_get_info, handle_); }
  std::vector<Info<qj_planned_tensor>> tensors() const {
    const auto count = [&](const qj_plan*) { return info().tensor_count; };
    return detail::infos<qj_planned_tensor>(count, qj_plan_get_tensor, handle_);
  }

  // What `sink` throws ends the work, and is thrown on.
  void write(const Context& context, std::function<void(std::span<const std::byte>)> sink) const {
    std::pair state(std::move(sink), std::exception_ptr());
    const auto forward = [](void* data, const void* bytes, std::uint64_t size) {
      auto& [to, failure] = *static_cast<decltype(state)*>(data);
      try {
        to({static_cast<const std::byte*>(bytes), size});
      } catch (...) {
        failure = std::current_exception();
      }
      return failure ? 1 : 0;
    };
    const qj_status status = qj_plan_write(handle_.get(), context.handle(), forward, &state);
    if (state.second) std::rethrow_exception(state.second);
    detail::check(status);
  }

 private:
  template <class Create, class... Args>
  static std::shared_ptr<const qj_plan> create(const Recipe& recipe, Create plan, Args... args) {
    const auto handle = [](const std::optional<Format>& format) {
      return format ? format->handle() : nullptr;
    };
    std::vector<qj_format_rule> rules;
    rules.reserve(recipe.rules.size());
    for (const auto& [pattern, format] : recipe.rules)
      rules.push_back({pattern.c_str(), handle(format)});
    const qj_recipe c_recipe = {sizeof c_recipe,
                                handle(recipe.format),
                                recipe.mix,
                                rules.data(),
                                rules.size(),
                                recipe.fallback ? 1U : 0U,
                                recipe.fallback ? handle(*recipe.fallback) : nullptr};
    return detail::make(qj_plan_destroy, plan, &c_recipe, args...);
  }

  std::shared_ptr<const qj_plan> handle_;
};

}  // namespace quantjit
