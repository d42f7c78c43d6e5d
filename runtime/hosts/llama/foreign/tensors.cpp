#include "foreign/tensors.hpp"

#include <fmt/format.h>

#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "abi/type_table.hpp"
#include "foreign/memory.hpp"
#include "foreign/model.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {
namespace {

struct Bindings {
  void (*free_buffer)(Words buffer);  // its own, or null
  std::list<AnyWeights> weights;
};

std::mutex bindings_mutex;
std::map<Words, Bindings>& bindings = *new std::map<Words, Bindings>;

void free_with_bindings(Words buffer) {
  std::unique_lock lock(bindings_mutex);
  const auto entry = bindings.extract(buffer);
  lock.unlock();
  ++weight_changes;
  if (entry.mapped().free_buffer != nullptr) entry.mapped().free_buffer(buffer);
}

const AnyWeights& bound_weights(const Host& host, const Tensor& stored) {
  return host.is_ordinary(stored.buffer) ? *static_cast<const AnyWeights*>(stored.extra)
                                         : static_cast<const Weight*>(stored.extra)->served();
}

bool is_as_bound(const Host& host, const Tensor& tensor) {
  return tensor.viewed == nullptr && tensor.extra != nullptr &&
         bound_weights(host, tensor).out() == tensor.counts[1];
}

bool has_whole_rows(const Tensor& tensor) {
  const Tensor& stored = tensor.stored();
  return tensor.counts[0] == stored.counts[0] && tensor.counts[0] * tensor.rows() != 0 &&
         tensor.view_offset % stored.steps[1] == 0 &&
         tensor.is_contiguous(stored.counts[0] / static_cast<std::int64_t>(stored.steps[1]));
}

// For a bound tensor, or a view of its whole rows. Nothing for any other.
std::optional<AnyWeights> viewed_weights(const Host& host, const Tensor& tensor) {
  const Tensor& stored = tensor.stored();
  if (stored.extra == nullptr || !has_whole_rows(tensor)) return {};
  const AnyWeights& all = bound_weights(host, stored);
  const Shape shape = shape_of(tensor);
  const std::uint64_t out = all.out();
  if (shape.out == out && shape.experts == all.experts()) return all;
  const std::uint64_t first = tensor.view_offset / stored.steps[1];
  if (shape.experts == 1 && first % out + shape.out <= out)
    return all.expert(first / out).rows(first % out, shape.out);
  const std::uint64_t together = all.order() == Order::panel ? kPanelRows : 1;
  if (first % together != 0 || out % together != 0 || shape.out % together != 0) return {};
  return view_of(all.format(), all.order(), shape,
                 all.bytes().data() + all.format().packed_size(all.order(), {first, shape.in}));
}

}  // namespace

void bind_foreign(const Host& host, Tensor& tensor) {
  // The plug-in's own buffer has prepacked it.
  if (host.name_of_type(host.type_of(tensor.buffer)) == kBufferTypeName) return;
  if (!host.is_ordinary(tensor.buffer)) {
    throw std::runtime_error(fmt::format(
        "only quantjit can read {}, so it cannot lie on {}; remove the --override-tensor that "
        "sends it there, or {}",
        tensor.label(), host.name_of_type(host.type_of(tensor.buffer)), kQuantizeAgain));
  }
  const AnyWeights weights = model_of(tensor).weights(tensor);
  note_resident(weights.bytes());
  const std::scoped_lock lock(bindings_mutex);
  const auto [entry, is_new] = bindings.try_emplace(tensor.buffer);
  if (is_new) {
    entry->second.free_buffer =
        swap_in(host.slot_of(tensor.buffer, buffer_slot::free_buffer), free_with_bindings);
  }
  tensor.extra = &entry->second.weights.emplace_back(weights);
}

AnyWeights foreign_weights(const Host& host, const Tensor& tensor) {
  if (is_as_bound(host, tensor)) return bound_weights(host, tensor);
  if (const std::optional<AnyWeights> view = viewed_weights(host, tensor)) return *view;
  throw std::runtime_error(fmt::format("{} has no weights", tensor.label()));
}

ForeignUse foreign_use(const Host& host, const Tensor& op) {
  const auto count = has_placeholders() ? std::ranges::count_if(op.sources, is_foreign) : 0;
  if (count == 0 || host.only_views(op)) return ForeignUse::none;
  const Tensor* weights = op.sources[0];
  if (count != 1 || !is_foreign(weights) || !weights->stored().is_leaf())
    return ForeignUse::unreadable;
  // llama.cpp also rehearses graphs, on tensors that have no bytes.
  if (weights->stored().data != nullptr && !is_as_bound(host, *weights) &&
      !viewed_weights(host, *weights))
    return ForeignUse::unreadable;
  if (!host.has_known_form(op)) return ForeignUse::unreadable;
  if (host.is_product(op)) return ForeignUse::product;
  return op.op == host.get_rows && op.type == kF32Type ? ForeignUse::rows : ForeignUse::unreadable;
}

std::string describe_unreadable(const Host& host, const Tensor& op) {
  const Tensor& source = **std::ranges::find_if(op.sources, is_foreign);
  const Tensor& stored = source.stored();
  if (stored.is_leaf() && stored.data != nullptr && stored.extra == nullptr) {
    return fmt::format(
        "{} has a type that ggml lacks, and the program loaded it in a way that quantjit does "
        "not follow; let it map the model's file, or {}",
        stored.label(), kQuantizeAgain);
  }
  if ((host.is_product(op) || op.op == host.get_rows) && !host.has_known_form(op)) {
    return fmt::format("only quantjit can apply {} to {}, but {}; upgrade quantjit, or {}",
                       host.op_name(op), stored.label(), kUnknownForm, kQuantizeAgain);
  }
  return fmt::format(
      "the model applies {} to {}{}, whose type ggml lacks, and quantjit only multiplies or "
      "looks up whole rows; {}",
      host.op_name(op), &source != &stored ? "a view of " : "", stored.label(), kQuantizeAgain);
}

}  // namespace quantjit::llama
