#include "weights/placement.hpp"

#include <algorithm>

#include "abi/type_table.hpp"
#include "weights/in_place.hpp"

namespace quantjit::llama {
namespace {

// ggml's BLAS would take every large batch on ordinary memory, and expand its weights to floats.
void outrank_blas(Plugin& shared) {
  using Supports = bool (*)(void* device, const Tensor* op);
  Words slot = shared.host.blas_support_slot();
  if (slot == nullptr) return;
  static Plugin& plugin = shared;
  static const Supports supports = swap_in(
      slot, +[](void* device, const Tensor* op) {
        bool is_ours = false;
        plugin.attempt("look at a node", [&] { is_ours = serves_in_place(plugin, *op); });
        return !is_ours && supports(device, op);
      });
}

}  // namespace

Placement::Rival::Rival(Placement& placement, Words type) : placement_(placement), type_(type) {
  const Plugin& plugin = placement.plugin_;
  empty_buffer_ = plugin.host.empty_buffer(type);
  goes_first_ = plugin.settings.yields_to_amx && plugin.host.name_of_type(type) == kAmxTypeName;
  handler_ = static_cast<ExtraBufferType*>(std::exchange(plugin.host.handler_of(type), this));
}

bool Placement::Rival::supports(void* device, const Tensor* op) {
  bool is_wanted = false;
  if (placement_.offered(*op, type_) != nullptr)
    placement_.plugin_.attempt("look at a tensor", [&] { is_wanted = placement_.wants(*op); });
  return !is_wanted && handler_->supports(device, op);
}

bool Placement::Rival::would_take(const Tensor& op) const {
  Tensor weights = *op.sources[0];
  weights.buffer = empty_buffer_;
  Tensor example = op;
  example.sources[0] = &weights;
  return handler_->supports(placement_.plugin_.host.device, &example);
}

void Placement::outrank(std::span<const Words> types) {
  for (Words type : types) {
    if (type != nullptr && plugin_.host.handler_of(type) != nullptr)
      rivals_.emplace_back(*this, type);
  }
  outrank_blas(plugin_);
}

const Tensor* Placement::offered(const Tensor& op, Words type) const {
  const auto found = std::ranges::find_if(op.sources, [&](const Tensor* source) {
    return source != nullptr && source->data == nullptr && source->buffer != nullptr &&
           plugin_.host.type_of(source->buffer) == type &&
           !plugin_.host.holds_weights(source->buffer);
  });
  return found != op.sources.end() ? *found : nullptr;
}

bool Placement::wants(const Tensor& op) const {
  return plugin_.host.is_product(op) && plugin_.types.format_of(*op.sources[0]) &&
         std::ranges::none_of(rivals_, [&](const Rival& rival) {
           return rival.goes_first() && rival.would_take(op);
         });
}

// A copy that ggml would make anyway costs the user neither time, nor memory, nor a GPU's help.
std::string Placement::reason_against_copy(const Tensor& op) const {
  if (plugin_.settings.prepack_bytes || is_foreign(op.sources[0]) ||
      std::ranges::any_of(rivals_, [&](const Rival& rival) { return rival.would_take(op); }))
    return {};
  return "a copy would slow the load; QUANTJIT_PREPACK=1 makes one";
}

bool Placement::prepacks(const Tensor& weights, const Tensor& op) {
  if (&weights != op.sources[0] || !wants(op)) return false;
  std::string reason = reason_against_copy(op);
  if (reason.empty()) reason = plugin_.loads.reserve(weights);
  if (!reason.empty()) plugin_.loads.keep_in_place(weights, reason);
  return reason.empty();
}

}  // namespace quantjit::llama
