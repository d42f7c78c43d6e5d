#include "runtime/ops/product.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "formats/arithmetic.hpp"
#include "runtime/ops/amx_race.hpp"

namespace qj {
namespace {

// Preparing an activation costs about as much as this many multiplications, and a step of its own
// is worth as much again as a share.
constexpr double kPreparationCost = 8;
// These bound a thread's scratch.
constexpr std::int64_t kMostGatheredBytes = 2 << 20;
constexpr std::int64_t kMostGateFloats = 64 << 10;

std::uint64_t in_lines(std::uint64_t bytes) { return round_up<std::uint64_t>(bytes, kLineBytes); }

KernelSet kernels_for(KernelTable& table, const Weights& weights, const ProductCall& call) {
  const Geometry& stored = weights.first_matrix().stored;
  const Order order = stored.order;
  const ProductShape shape = {static_cast<std::uint64_t>(call.mean_batch()), stored.rows,
                              stored.in};
  const auto [mode, amx] = choose_mode(table, weights.format(), order, call.mode, shape);
  const auto batches = call.chosen != 0 ? KernelSet::Batches::many : KernelSet::Batches::one;
  return {table, weights.format(), order, mode, static_cast<std::uint64_t>(call.m), batches, amx};
}

}  // namespace

// Some rows of one batch, against one side's matrix.
class Product::Block {
 public:
  Block(const Product& product, const Side& side, const Batch& batch, Range rows)
      : product_(product),
        matrix_(side.weights.matrix_of(batch.matrix)),
        is_direct_(batch.rows.size() <= side.kernels.tuning().direct_rows),
        loops_(side.kernels, matrix_, is_direct_ ? rows.size() : batch.rows.size(), rows.size()),
        section_(is_direct_ ? side.direct_section : side.batched_section),
        rows_{batch.rows.first + rows.first, batch.rows.first + rows.last} {}

  std::uint64_t scratch_bytes() const { return loops_.scratch_bytes(); }
  // A tile of one row is there already.
  std::uint64_t gathered_bytes() const {
    return product_.call_.chosen != 0 && rows_.size() > 1 ? loops_.layout().bytes(rows_.size()) : 0;
  }
  bool shares_x_with(const Block& other) const {
    return loops_.layout().signature() == other.loops_.layout().signature();
  }

  // Returns the tiles, which may have to be gathered into `spare`.
  const std::uint8_t* find_x(const Prepared& prepared, std::uint8_t* spare) const {
    const std::int64_t chosen = product_.call_.chosen;
    const TileLayout& layout = loops_.layout();
    const std::uint8_t* x = prepared.sections[section_];
    if (chosen == 0) return x + layout.offset(rows_.first);
    const std::span slots =
        product_.routing().slots(prepared.routing).subspan(rows_.first, rows_.size());
    if (slots.size() == 1) return x + layout.untiled().offset(slots[0] / chosen);
    layout.gather(x, slots, chosen, spare);
    return spare;
  }

  Epilogue to_y(const Prepared& prepared, std::int64_t matrix, Range outputs) const {
    const ProductCall& call = product_.call_;
    const bool routed = call.chosen != 0;
    return {.kernels = product_.rows_,
            .outputs = outputs,
            .y = {call.y.at(routed ? 0 : rows_.first, outputs.first), call.y.type, call.y.stride},
            .y_rows = routed ? &product_.routing().slots(prepared.routing)[rows_.first] : nullptr,
            .bias = bias_from(call.bias, matrix, outputs),
            .functions = call.functions.all(),
            .row_factors = call.factors,
            .summed = std::max<std::int64_t>(call.summed, 1),
            .accumulate = call.accumulate || call.summed != 0,
            .row_count = is_direct_ ? 0 : rows_.size()};
  }

  Epilogue to_gates(float* gates, std::int64_t matrix, Range outputs) const {
    return {.kernels = product_.rows_,
            .outputs = outputs,
            .y = {reinterpret_cast<std::byte*>(gates), FloatType::f32, outputs.size()},
            .bias = bias_from(product_.call_.gate_bias, matrix, outputs),
            .functions = product_.call_.gate_functions.all()};
  }

  void run(const std::uint8_t* x, std::uint8_t* scratch, const Epilogue& epilogue) const {
    loops_.run(x, scratch, epilogue);
  }

 private:
  const float* bias_from(const float* bias, std::int64_t matrix, Range outputs) const {
    return bias != nullptr ? bias + matrix * matrix_.rows + outputs.first : nullptr;
  }

  const Product& product_;
  Matrix matrix_;
  bool is_direct_;
  LoopNest loops_;
  std::size_t section_;
  Range rows_;
};

Product::Side::Side(KernelTable& table, const Weights& weights, const ProductCall& call)
    : weights(weights), kernels(kernels_for(table, weights, call)) {}

Product::Product(KernelTable& table, const ProductCall& call, std::uint64_t nodes)
    : call_(call),
      nodes_(nodes),
      rows_(checked_row_kernels(table)),
      main_(table, *call.weights, call),
      blocking_(Blocking::of(main_.kernels.tuning())) {
  if (is_wide(main_.kernels.mode())) blocking_.decoding_rows = kWideDecodingRows;
  if (call.chosen != 0) prepared_bytes_ = routing().bytes();
  add_sections(main_);
  if (call.gate != nullptr) {
    add_sections(gate_.emplace(table, *call.gate, call));
    fit_blocking(*gate_);
  }
  for (std::size_t i = 0; call.chosen != 0 && i < section_count_; ++i) {
    const std::int64_t row_bytes = std::max<std::int64_t>(sections_[i].layout.row_bytes(), 1);
    blocking_.block_rows =
        std::clamp<std::int64_t>(kMostGatheredBytes / row_bytes, 1, blocking_.block_rows);
  }
}

void Product::add_sections(Side& side) {
  side.batched_section = section_for(side, call_.m);
  side.direct_section = call_.chosen != 0 ? section_for(side, 1) : side.batched_section;
}

// Most kernels take x alike, and then share a section.
std::size_t Product::section_for(const Side& side, std::int64_t batch) {
  TileLayout layout(side.weights.first_matrix(), side.kernels.mode(),
                    side.kernels.for_batch(batch));
  if (call_.chosen != 0) layout = layout.untiled();
  for (std::size_t i = 0; i < section_count_; ++i) {
    if (sections_[i].layout.signature() == layout.signature()) return i;
  }
  sections_[section_count_] = {layout, prepared_bytes_};
  prepared_bytes_ = checked_size(1, prepared_bytes_, layout.bytes(call_.m));
  return section_count_++;
}

// A cut must fall between the tiles of both sides.
void Product::fit_blocking(const Side& side) {
  const Tuning& tuning = side.kernels.tuning();
  blocking_.direct_rows = std::max<std::int64_t>(blocking_.direct_rows, tuning.direct_rows);
  blocking_.tile_rows = std::lcm<std::int64_t>(blocking_.tile_rows, tuning.tile_rows);
  blocking_.block_rows = std::min<std::int64_t>(blocking_.block_rows, tuning.block_rows);
}

Routing Product::routing() const {
  return {call_.m, call_.chosen, static_cast<std::int64_t>(call_.weights->experts())};
}

std::uint64_t Product::signature() const {
  std::uint64_t signature = signature_of(call_.m, call_.chosen, call_.weights->experts());
  for (const Section& section : sections())
    signature = signature_of(signature, section.layout.signature());
  return signature;
}

std::uint64_t Product::prepare_shares(std::uint64_t threads) const {
  const double work = kPreparationCost * static_cast<double>(call_.m) *
                      static_cast<double>(call_.weights->first_matrix().stored.in);
  return static_cast<std::uint64_t>(std::clamp(work / static_cast<double>(blocking_.share_work),
                                               1.0, static_cast<double>(threads)));
}

std::uint64_t Product::compute_shares(std::uint64_t threads) const {
  const Matrix& matrix = call_.weights->first_matrix();
  const std::uint64_t shares =
      count_shares(blocking_, call_.slots(), call_.weights->experts(), matrix.rows,
                   matrix.stored.in * (gate_ ? 2 : 1), threads);
  // Each share of a sum gathers all of x anew.
  return call_.summed != 0 ? std::min(shares, 2 * threads) : shares;
}

void Product::prepare(std::uint8_t* prepared, Share share) const {
  if (call_.chosen != 0 && share.index == 0) routing().sort(call_.experts, prepared);
  for (const auto& [layout, offset] : sections())
    layout.pack(rows_, call_.x, call_.m, prepared + offset, share);
}

bool Product::ignores_tiles() const {
  const auto has_integer_sums = [&](const Side& side) {
    const Format& format = *side.weights.format();
    const Activations mode = side.kernels.served_mode(format);
    const bool few_rows_take_i8 = mode == Activations::w8a8 || mode == Activations::w7a7;
    return mode == Activations::i8 || (few_rows_take_i8 && format.integer_form);
  };
  return has_integer_sums(main_) && (!gate_ || has_integer_sums(*gate_));
}

// Calls visit(batch, rows, strips) for each expert that those rows of y have chosen.
template <class Visit>
void Product::for_summed_blocks(const Prepared& prepared, Range y_rows, Range strips,
                                const Visit& visit) const {
  const std::span all_slots = routing().slots(prepared.routing);
  for (const Batch& batch : routing().batches(prepared.routing)) {
    const std::span slots = all_slots.subspan(batch.rows.first, batch.rows.size());
    const auto row_at = [&](std::int64_t y_row) {
      return std::ranges::lower_bound(slots, y_row * call_.summed) - slots.begin();
    };
    for_parts({row_at(y_rows.first), row_at(y_rows.last)},
              round_up(blocking_.block_rows, blocking_.tile_rows),
              [&](Range rows) { visit(batch, rows, strips); });
  }
}

// Where rows are summed, the shares divide y, so that each sum is taken by one of them.
template <class Visit>
void Product::for_blocks(const Prepared& prepared, Share share, const Visit& visit) const {
  const std::int64_t strips = Strips(call_.weights->first_matrix()).count();
  if (call_.summed != 0) {
    return for_rectangles(
        blocking_, call_.slots() / call_.summed, strips, ignores_tiles(), share,
        [&](Range rows, Range own) { for_summed_blocks(prepared, rows, own, visit); });
  }
  const Batch dense = {0, {0, call_.m}};
  const std::span batches =
      call_.chosen != 0 ? routing().batches(prepared.routing) : std::span(&dense, 1);
  Partition(blocking_, batches, strips, nodes_, share).for_each(visit);
}

std::span<const std::uint8_t> Product::first_weights(const Prepared& prepared, Share share) const {
  const Side& side = gate_ ? *gate_ : main_;
  std::span<const std::uint8_t> first;
  if (side.weights.first_matrix().stored.order == Order::input_major) return first;
  for_blocks(prepared, share, [&](const Batch& batch, Range /*rows*/, Range own) {
    if (!first.empty()) return;
    const Matrix matrix = side.weights.matrix_of(batch.matrix);
    const auto offset_of = [&](std::int64_t strip) {
      return std::min(
          Strips(matrix).address(strip, 0) - reinterpret_cast<std::uintptr_t>(matrix.data),
          matrix.stored.size);
    };
    first = {matrix.data + offset_of(own.first), matrix.data + offset_of(own.last)};
  });
  return first;
}

void Product::compute(const std::uint8_t* prepared, ScratchPool& scratch, Share share) const {
  Prepared parts = {prepared};
  for (std::size_t i = 0; i < section_count_; ++i)
    parts.sections[i] = prepared + sections_[i].offset;
  compute(parts, scratch, share);
}

void Product::compute(const Prepared& prepared, ScratchPool& scratch, Share share) const {
  const Strips strips(call_.weights->first_matrix());
  if (call_.m == 0 || call_.weights->first_matrix().rows == 0) return;
  if (call_.chosen != 0 && !call_.accumulate) zero_unwritten(prepared, share);

  const auto multiply = [&](const Batch& batch, Range rows, Range columns) {
    const Block block(*this, main_, batch, rows);
    const ScratchPool::Lease lease(scratch, block.gathered_bytes() + block.scratch_bytes());
    block.run(block.find_x(prepared, lease.data()), lease.data() + block.gathered_bytes(),
              block.to_y(prepared, batch.matrix, strips.outputs_of(columns)));
  };
  const auto multiply_gated = [&](const Batch& batch, Range rows, Range columns) {
    const Block block(*this, main_, batch, rows);
    const Block gate(*this, *gate_, batch, rows);
    const std::int64_t width =
        round_up(ceil_div(kMostGateFloats, rows.size() * kPanelRows), blocking_.tile_strips);
    const std::uint64_t gates_at = block.gathered_bytes() + gate.gathered_bytes();
    const std::uint64_t loops_at = gates_at + in_lines(4 * rows.size() * width * kPanelRows);
    const ScratchPool::Lease lease(
        scratch, loops_at + std::max(block.scratch_bytes(), gate.scratch_bytes()));
    const std::uint8_t* x = block.find_x(prepared, lease.data());
    const std::uint8_t* gate_x = gate.shares_x_with(block)
                                     ? x
                                     : gate.find_x(prepared, lease.data() + block.gathered_bytes());
    auto* gates = reinterpret_cast<float*>(lease.data() + gates_at);
    for_parts(columns, width, [&](Range part) {
      Epilogue epilogue = block.to_y(prepared, batch.matrix, strips.outputs_of(part));
      epilogue.factors = gates;
      gate.run(gate_x, lease.data() + loops_at,
               gate.to_gates(gates, batch.matrix, epilogue.outputs));
      block.run(x, lease.data() + loops_at, epilogue);
    });
  };
  gate_ ? for_blocks(prepared, share, multiply_gated) : for_blocks(prepared, share, multiply);
}

// The start of each sum, or else the rows that have no expert.
void Product::zero_unwritten(const Prepared& prepared, Share share) const {
  if (call_.summed != 0) {
    const Strips strips(call_.weights->first_matrix());
    return for_rectangles(blocking_, call_.slots() / call_.summed, strips.count(), ignores_tiles(),
                          share, [&](Range rows, Range own) {
                            const Range outputs = strips.outputs_of(own);
                            for (std::int64_t row = rows.first; row < rows.last; ++row)
                              std::memset(call_.y.at(row, outputs.first), 0,
                                          outputs.size() * sizeof(float));
                          });
  }
  const std::span batches = routing().batches(prepared.routing);
  const std::span slots =
      routing().slots(prepared.routing).subspan(batches.empty() ? 0 : batches.back().rows.last);
  const Range own = share.of(std::ssize(slots));
  for (const std::int64_t slot : slots.subspan(own.first, own.size())) {
    std::memset(call_.y.at(slot, 0), 0,
                call_.weights->first_matrix().rows * bytes_of(call_.y.type));
  }
}

}  // namespace qj
