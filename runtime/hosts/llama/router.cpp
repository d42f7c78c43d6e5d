#include "router.hpp"

#include "buffer_type.hpp"
#include "foreign/tensors.hpp"
#include "in_place.hpp"
#include "weight.hpp"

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

bool Router::is_prepacked(const Tensor* tensor) const {
  if (tensor == nullptr || is_foreign(tensor)) return false;
  const Tensor& stored = tensor->stored();
  return stored.extra != nullptr && stored.buffer != nullptr &&
         plugin_.host.type_of(stored.buffer) == buffer_type_;
}

void Router::restore_for(const Tensor& op, const Tensor& source) {
  plugin_.attempt("unpack a tensor", [&] {
    if (!weight_of(source)->restore()) return;
    plugin_.report.decline(
        plugin_.host.describe(source.stored()),
        fmt::format("{} needs its plain bytes, so it is held twice", plugin_.host.op_name(op)));
  });
}

// ggml asks this of every operation, first while it plans the graph on one thread.
TensorTraits* Router::traits_for(const Tensor* op) {
  ForeignUse use = ForeignUse::unreadable;
  plugin_.attempt("look at a node", [&] { use = foreign_use(plugin_.host, *op); });
  if (use == ForeignUse::product) return &product_;
  if (use == ForeignUse::rows) return &foreign_rows_;
  if (use == ForeignUse::unreadable) return &unreadable_;

  bool is_served = false;
  for (const Tensor* const& source : op->sources) {
    if (!is_prepacked(source)) continue;
    if (&source == op->sources.data() && source->viewed == nullptr &&
        is_product(plugin_.host, *op)) {
      is_served = true;
    } else {
      restore_for(*op, *source);
    }
  }
  if (op->op == plugin_.host.flash_attention) return attention_.takes(*op) ? &attention_ : nullptr;
  plugin_.attempt("look at a node", [&] {
    plugin_.loads.note_graph();
    is_served = is_served || serves_in_place(plugin_, *op);
  });
  return is_served ? &product_ : nullptr;
}

}  // namespace quantjit::llama
