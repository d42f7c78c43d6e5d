#include "runtime/ops/graph/product_steps.hpp"

#include "runtime/ops/attention/attention.hpp"

namespace qj {
namespace {

// In the time that a light step takes for a value.
constexpr std::int64_t kWorkToRound = 3;
constexpr std::int64_t kWorkToSort = 16;
constexpr std::int64_t kProductsInWork = 16;
// Up to so many rows for each matrix, a product waits for memory.
constexpr std::int64_t kMostStreamingRows = 16;
// Threads then finish close together, as they can take over small parts.
constexpr std::uint64_t kStreamedShareBytes = 256 << 10;
constexpr std::uint64_t kMostStreamedShares = 32;

class PackingStep final : public Step {
 public:
  PackingStep(const RowKernels& kernels, const TileLayout& layout, const View& x,
              std::uintptr_t packed)
      : kernels_(kernels), layout_(layout), type_(static_cast<FloatType>(x.type)) {
    slices = x.counts[1];
    work = kWorkToRound * x.size();
    operands = {{x.start, x.extent(1), false, x.strides[1]},
                {packed, static_cast<std::int64_t>(layout.bytes(slices)), true}};
  }

  void run_slices(const Addresses& addresses, Range rows) const override {
    for (std::int64_t row = rows.first; row < rows.last; ++row) {
      layout_.pack_row(kernels_, {addresses.at<std::byte>(0, row * operands[0].step), type_}, row,
                       slices, addresses.at<std::uint8_t>(1));
    }
  }

 private:
  const RowKernels& kernels_;
  TileLayout layout_;
  FloatType type_;
};

class SortingStep final : public Step {
 public:
  SortingStep(const Routing& routing, const ProductCall& call, std::uintptr_t sorted)
      : routing_(routing) {
    slices = 1;
    work = kWorkToSort * call.slots();
    operands = {read(call.experts, 4 * call.slots()),
                {sorted, static_cast<std::int64_t>(routing.bytes()), true}};
  }

  void run_slices(const Addresses& addresses, Range /*own*/) const override {
    routing_.sort(addresses.at<std::int32_t>(0), addresses.at<std::uint8_t>(1));
  }

 private:
  Routing routing_;
};

class ProductStep final : public Step {
 public:
  ProductStep(Graph& graph, const ProductCall& call)
      : weights_(*call.weights),
        gate_(call.gate != nullptr ? std::optional(*call.gate) : std::nullopt),
        product_(graph.context.table, with_own_weights(call), graph.context.nodes()) {
    const auto out = static_cast<std::int64_t>(weights_.first_matrix().rows);
    const auto in = static_cast<std::int64_t>(weights_.first_matrix().stored.in);
    const std::int64_t y_rows = call.slots() / std::max<std::int64_t>(call.summed, 1);
    const std::uint64_t bias_bytes = 4 * out * weights_.experts();
    name = call.chosen != 0 ? "experts" : "products";
    work = (call.slots() + kDecodingRows) * out * (gate_ ? 2 : 1) * ceil_div(in, kProductsInWork);
    streams = call.slots() <= kMostStreamingRows * weights_.experts();
    bytes_read_ = weights_.bytes().size() / weights_.experts() *
                  std::min<std::uint64_t>(call.slots(), weights_.experts()) * (gate_ ? 2 : 1);
    operands = {written(call.y.data, ((y_rows - 1) * call.y.stride + out) * bytes_of(call.y.type)),
                read(call.bias, bias_bytes), read(call.gate_bias, bias_bytes),
                read(call.factors, 4 * call.slots()), sort(graph, call)};
    View x = View::dense(reinterpret_cast<std::uintptr_t>(call.x.data),
                         static_cast<Element>(call.x.type), {in, call.m, 1, 1});
    if (call.m > 1) x.strides[1] = call.x.stride * bytes_of(call.x.type);
    for (const Product::Section& section : product_.sections())
      operands.push_back(pack(graph, section.layout, x));
    // An earlier step may write them, as when a graph trains.
    operands.push_back(read(weights_.bytes().data(), weights_.bytes().size()));
    if (gate_) operands.push_back(read(gate_->bytes().data(), gate_->bytes().size()));
  }

  std::uint64_t shares(std::uint64_t threads) const override {
    const std::uint64_t least = product_.compute_shares(threads);
    if (!streams || least < threads) return least;
    // Each share of a sum takes a part of every expert, so more would make short streams.
    if (product_.call().summed != 0) return least;
    return threads * std::clamp<std::uint64_t>(bytes_read_ / threads / kStreamedShareBytes, 1,
                                               kMostStreamedShares);
  }

  void run_share(const Addresses& addresses, ScratchPool& scratch, Share share) const override {
    Product product = product_;
    product.call().y.data = addresses.at<std::byte>(kY);
    product.call().bias = addresses.at<float>(kBias);
    product.call().gate_bias = addresses.at<float>(kGateBias);
    product.call().factors = addresses.at<float>(kFactors);
    product.compute(prepared_at(addresses), scratch, share);
  }

  std::span<const std::uint8_t> first_bytes(const Addresses& addresses,
                                            Share share) const override {
    return product_.first_weights(prepared_at(addresses), share);
  }

 private:
  enum { kY, kBias, kGateBias, kFactors, kRouting, kSections };

  ProductCall with_own_weights(ProductCall call) const {
    call.weights = &weights_;
    call.gate = gate_ ? &*gate_ : nullptr;
    return call;
  }

  Operand sort(Graph& graph, const ProductCall& call) {
    if (call.chosen == 0) return {};
    const Routing routing = product_.routing();
    const std::uintptr_t sorted = graph.temporary(routing.bytes());
    announcer = &graph.add(std::make_unique<SortingStep>(routing, call, sorted));
    return {sorted, static_cast<std::int64_t>(routing.bytes())};
  }

  static Operand pack(Graph& graph, const TileLayout& layout, const View& x) {
    const std::uint64_t bytes = layout.bytes(x.counts[1]);
    std::uintptr_t packed = graph.recall(x, layout.signature());
    if (packed == 0) {
      packed = graph.temporary(bytes);
      graph.add(std::make_unique<PackingStep>(graph.kernels, layout, x, packed));
      graph.remember(x, layout.signature(), packed);
    }
    return {packed, static_cast<std::int64_t>(bytes)};
  }

  Product::Prepared prepared_at(const Addresses& addresses) const {
    Product::Prepared prepared = {addresses.at<std::uint8_t>(kRouting)};
    for (int i = 0; i < std::ssize(product_.sections()); ++i)
      prepared.sections[i] = addresses.at<std::uint8_t>(kSections + i);
    return prepared;
  }

  Weights weights_;
  std::optional<Weights> gate_;
  Product product_;
  std::uint64_t bytes_read_;
};

// With one slice it prepares, and otherwise it computes.
class AttendingStep final : public Step {
 public:
  AttendingStep(Graph& graph, const AttentionCall& call)
      : formats_{*call.keys.format, *call.values.format},
        attention_(graph.context.table, with_own_formats(call)) {}

  std::uint64_t prepared_bytes() const { return attention_.prepared_bytes(); }
  std::uint64_t shares(std::uint64_t threads) const override {
    return attention_.compute_shares(threads);
  }

  void run_slices(const Addresses& addresses, Range /*own*/) const override {
    Attention attention = placed(addresses);
    attention.call().check_lengths();
    attention.call().check_listed_rows();
    attention.prepare(addresses.at<std::uint8_t>(kPrepared), {});
  }

  void run_share(const Addresses& addresses, ScratchPool& scratch, Share share) const override {
    placed(addresses).compute(addresses.at<std::uint8_t>(kPrepared), scratch, share);
  }

  enum { kY, kQ, kKeys, kValues, kMask, kLengths, kRows, kMaskFactors, kAlibi, kSinks, kPrepared };

 private:
  AttentionCall with_own_formats(AttentionCall call) const {
    call.keys.format = formats_.data();
    call.values.format = &formats_[1];
    return call;
  }

  Attention placed(const Addresses& addresses) const {
    Attention attention = attention_;
    AttentionCall& call = attention.call();
    call.y = addresses.at<float>(kY);
    call.q = addresses.at<float>(kQ);
    call.keys.data = addresses.at<std::uint8_t>(kKeys);
    call.values.data = addresses.at<std::uint8_t>(kValues);
    call.mask = addresses.at<std::byte>(kMask);
    call.lengths = addresses.at<std::int32_t>(kLengths);
    call.listed_rows = addresses.at<std::int32_t>(kRows);
    call.mask_factors = addresses.at<float>(kMaskFactors);
    call.alibi = addresses.at<float>(kAlibi);
    call.sinks = addresses.at<float>(kSinks);
    return attention;
  }

  std::array<FormatPtr, 2> formats_;
  Attention attention_;
};

}  // namespace

void add_product(Graph& graph, const ProductCall& call) {
  if (call.m == 0 || call.weights->first_matrix().rows == 0) return;
  graph.add(std::make_unique<ProductStep>(graph, call));
}

void add_attention(Graph& graph, const AttentionCall& call, std::span<const Operand> arrays) {
  const std::int64_t queries = call.sequences * call.tokens * call.heads * call.keys.width;
  if (queries == 0) return;
  auto computing = std::make_unique<AttendingStep>(graph, call);
  const auto prepared = static_cast<std::int64_t>(computing->prepared_bytes());
  computing->name = "attention";
  computing->work = queries * ceil_div(call.positions, kProductsInWork);
  computing->operands.assign(arrays.begin(), arrays.end());
  // A step that only checks must still come first.
  computing->operands.push_back({graph.temporary(prepared + 1), prepared + 1, true});
  if (prepared != 0 || call.lengths != nullptr || call.listed_rows != nullptr) {
    auto preparing = std::make_unique<AttendingStep>(graph, call);
    preparing->slices = 1;
    preparing->work = prepared != 0 ? queries : 0;
    preparing->operands = computing->operands;
    for (const int unused : {AttendingStep::kY, AttendingStep::kKeys, AttendingStep::kValues})
      preparing->operands[unused] = {};
    graph.add(std::move(preparing));
  }
  graph.add(std::move(computing));
}

}  // namespace qj
