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

bool Placement::would_take(const Rival& rival, const Tensor& op) const {
  Tensor weights = *op.sources[0];
  weights.buffer = rival.empty_buffer;
  Tensor example = op;
  example.sources[0] = &weights;
  return takes_op_(plugin_.host.device, &example);
}

void Placement::outrank(std::span<const Words> types, TakesOp takes_op) {
  const Host& host = plugin_.host;
  takes_op_ = takes_op;
  for (Words type : types) {
    rivals_.push_back({type, host.empty_buffer(type),
                       plugin_.settings.yields_to_amx && host.name_of_type(type) == kAmxTypeName});
  }
  outrank_blas(plugin_);
}

bool Placement::keeps_from_rivals(const Tensor& op) const {
  const auto is_offered = [&](const Rival& rival) { return offered(op, rival.type) != nullptr; };
  return std::ranges::any_of(rivals_, is_offered) && wants(op);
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
  if (!plugin_.host.is_product(op)) return false;
  const std::optional<Format> format = plugin_.types.format_of(*op.sources[0]);
  return format && std::ranges::none_of(rivals_, [&](const Rival& rival) {
           return rival.goes_first && would_take(rival, op) && !plugin_.types.runs_on_amx(*format);
         });
}

// A copy that ggml would make anyway costs the user neither time, nor memory, nor a GPU's help.
bool Placement::copies_while_loading(const Tensor& op) const {
  return plugin_.settings.prepack_bytes || is_foreign(op.sources[0]) ||
         (plugin_.settings.copies_early &&
          plugin_.types.match(*op.sources[0]).break_even.rows <= 1) ||
         std::ranges::any_of(rivals_, [&](const Rival& rival) { return would_take(rival, op); });
}

bool Placement::prepacks(const Tensor& weights, const Tensor& op) {
  if (&weights != op.sources[0] || !wants(op)) return false;
  const std::string reason =
      copies_while_loading(op) ? plugin_.loads.reserve(weights) : kCopiedLate;
  if (!reason.empty()) plugin_.loads.keep_in_place(weights, reason);
  return reason.empty();
}

}  // namespace quantjit::llama
