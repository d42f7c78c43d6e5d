#include "router.hpp"

#include "buffer_type.hpp"
#include "weight.hpp"

namespace quantjit::llama {
namespace {

constexpr std::string_view kEmbeddings = "token_embd.weight";

bool has_float_rows(const Tensor& tensor) {
  return tensor.type == kF32Type && tensor.steps[0] == sizeof(float);
}

}  // namespace

Router::Router(Plugin& plugin)
    : plugin_(plugin),
      buffer_type_(make_buffer_type(plugin, *this)),
      product_(plugin),
      attention_(plugin),
      lookup_(plugin) {}

bool Router::is_ours(const Tensor* tensor) const {
  return tensor != nullptr && tensor->buffer != nullptr &&
         plugin_.host.type_of(tensor->buffer) == buffer_type_;
}

TensorTraits* Router::server_for(const Tensor& op) {
  const Host& host = plugin_.host;
  if (!has_float_rows(op)) return nullptr;
  if (op.op == host.get_rows) return &lookup_;
  if ((op.op != host.mul_mat && op.op != host.mul_mat_id) || !has_float_rows(*op.sources[1]))
    return nullptr;
  return &product_;
}

// llama.cpp asks this before it places a weight, with an example of its use. Once the weight is
// here, every use is possible: ggml computes what the plug-in does not.
bool Router::supports(void* /*device*/, const Tensor* op) {
  bool supported = true;
  for (const Tensor* source : op->sources) {
    if (!is_ours(source) || source->data != nullptr || plugin_.host.holds_weights(source->buffer))
      continue;
    supported = false;
    plugin_.attempt("look at a tensor", [&] { supported = takes(*source, *op); });
    break;
  }
  return supported;
}

bool Router::takes(const Tensor& weights, const Tensor& op) {
  // Norms and biases are kept here as they are. Left in the mapped file, each would make megabytes
  // around it resident again.
  if (weights.type == kF32Type && weights.rows() == 1)
    return plugin_.loads.shortage(weights).empty();
  std::string reason = obstacle(weights, op);
  if (reason.empty()) reason = plugin_.loads.take(weights);
  if (reason.empty()) return true;
  plugin_.loads.leave(weights, reason);
  plugin_.report.decline(weights, reason);
  return false;
}

std::string Router::obstacle(const Tensor& weights, const Tensor& op) {
  // Of the tables, only this one may also be multiplied, which llama.cpp asks about later.
  const TensorTraits* server = &weights == op.sources[0] ? server_for(op) : nullptr;
  if (server == nullptr || (server == &lookup_ && weights.label() != kEmbeddings))
    return fmt::format("it is for {}", plugin_.host.op_name(op));
  // Matching a quantized type emits a kernel, which takes memory too.
  if (plugin_.host.traits_of(weights.type).is_quantized) {
    if (std::string shortage = plugin_.loads.shortage(weights); !shortage.empty()) return shortage;
  }
  return plugin_.types.match(weights).problem;
}

// ggml asks this of every operation, first while it plans the graph on one thread.
TensorTraits* Router::traits_for(const Tensor* op) {
  TensorTraits* traits = nullptr;
  for (const Tensor* const& source : op->sources) {
    if (source == nullptr || source->stored().extra == nullptr || !is_ours(&source->stored()))
      continue;
    if (&source == op->sources.data() && source->viewed == nullptr) {
      traits = server_for(*op);
      if (traits != nullptr) continue;
    }
    plugin_.attempt("unpack a tensor", [&] {
      if (!weight_of(*source)->restore()) return;
      plugin_.report.decline(
          source->stored(),
          fmt::format("{} needs its plain bytes, so it is held twice", plugin_.host.op_name(*op)));
    });
  }
  return op->op == plugin_.host.flash_attention && attention_.takes(*op) ? &attention_ : traits;
}

}  // namespace quantjit::llama
