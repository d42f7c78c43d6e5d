#include "graph/router.hpp"

#include "foreign/tensors.hpp"
#include "weights/buffer_type.hpp"
#include "weights/in_place.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {

Router::Router(Plugin& plugin)
    : plugin_(plugin),
      buffer_type_(make_buffer_type(plugin, *this)),
      placement_(plugin),
      product_(plugin),
      attention_(plugin),
      foreign_rows_(plugin),
      unreadable_(plugin) {}

void Router::install() {
  std::vector<Words>& types = plugin_.host.extra_buffer_types();
  types.insert(types.begin(), buffer_type_);
  if (plugin_.host.first_offered_type() != buffer_type_) {
    types.erase(types.begin());
    throw std::runtime_error("ggml had already settled its list of buffer types");
  }
  placement_.outrank(std::span(types).subspan(1));
}

// llama.cpp asks this before it places a weight, with an example of its use. Once the weight is
// here, every use is possible: ggml computes what the plug-in does not.
bool Router::supports(void* /*device*/, const Tensor* op) {
  const Tensor* weights = placement_.offered(*op, buffer_type_);
  if (weights == nullptr) return true;
  bool prepacks = false;
  plugin_.attempt("look at a tensor", [&] { prepacks = placement_.prepacks(*weights, *op); });
  return prepacks;
}

TensorTraits* Router::traits_for_foreign(const Tensor& op) {
  // If memory fails only this thread here, it must still join the others.
  ForeignUse use = plugin_.host.is_product(op) ? ForeignUse::product : ForeignUse::rows;
  plugin_.attempt("look at a node", [&] { use = foreign_use(plugin_.host, op); });
  if (use == ForeignUse::product) return &product_;
  if (use == ForeignUse::rows) return &foreign_rows_;
  return use == ForeignUse::unreadable ? &unreadable_ : nullptr;
}

bool Router::serves_product(const Tensor& op) {
  if (!plugin_.host.is_product(op)) return false;
  bool serves = is_prepacked(op.sources[0]) && op.sources[0]->viewed == nullptr;
  plugin_.attempt("look at a node", [&] { serves = serves || serves_in_place(plugin_, op); });
  return serves;
}

// ggml asks this of every operation: while it plans the graph, and then on each of its threads.
TensorTraits* Router::traits_for(const Tensor* op) {
  if (Host::is_asking_for_own_work()) return nullptr;
  plugin_.attempt("sum up a load", [&] { plugin_.loads.note_graph(); });
  if (has_placeholders() && std::ranges::any_of(op->sources, is_foreign))
    return traits_for_foreign(*op);
  if (serves_product(*op)) return &product_;
  const bool has_panels = is_prepacked(op) || std::ranges::any_of(op->sources, is_prepacked);
  if (has_panels && !plugin_.host.only_views(*op) &&
      !plugin_.attempt("unpack a tensor, so the graph fails", [&] { unpack_for(*op); }))
    this_threads_graph().has_failed = true;
  return attention_.takes(*op) ? &attention_ : nullptr;
}

}  // namespace quantjit::llama
