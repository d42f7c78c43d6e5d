// y = x * W^T in all its forms. Like any operation, it is three choices:
//
//   layout      x in tiles; or, for experts, row by row beside a Routing, to be gathered into tiles
//   partition   one batch, or one for each expert
//   epilogue    a bias, adding into y, and a gate, whose block of results is the factor of W's
#pragma once

#include <array>
#include <optional>

#include "runtime/ops/loop_nest.hpp"
#include "runtime/ops/operation.hpp"
#include "runtime/ops/routing.hpp"
#include "runtime/ops/weights.hpp"

namespace qj {

// Up to two, applied in turn.
struct Functions {
  std::array<Function, 2> items;
  std::size_t count = 0;

  void add(const Function& function) { items[count++] = function; }
  std::span<const Function> all() const { return {items.data(), count}; }
};

// Checked arguments, as in qj_matmul.
struct ProductCall {
  std::int64_t slots() const { return m * std::max<std::int64_t>(chosen, 1); }
  std::int64_t mean_batch() const {
    return chosen == 0
               ? m
               : slots() / std::max<std::int64_t>(static_cast<std::int64_t>(weights->experts()), 1);
  }

  const Weights* weights = nullptr;
  Activations mode = Activations::f32;
  std::int64_t m = 0;
  InputRows x;
  OutputRows y;
  const float* bias = nullptr;
  Functions functions;
  bool accumulate = false;
  const Weights* gate = nullptr;
  const float* gate_bias = nullptr;
  Functions gate_functions;
  std::int64_t chosen = 0;  // experts for each row; 0 for a dense product
  const std::int32_t* experts = nullptr;
  std::int64_t summed = 0;  // slots in a row of y; 0 if each has its own
  const float* factors = nullptr;
};

class Product final : public Operation {
 public:
  // x in one layout, and where that lies in the workspace.
  struct Section {
    TileLayout layout;
    std::uint64_t offset = 0;
  };
  // The parts of a workspace, which a graph keeps apart so that products can share them.
  struct Prepared {
    const std::uint8_t* routing = nullptr;
    std::array<const std::uint8_t*, 4> sections{};
  };

  Product(KernelTable& table, const ProductCall& call, std::uint64_t nodes);

  // Only its arrays may be changed.
  ProductCall& call() { return call_; }
  const ProductCall& call() const { return call_; }
  std::span<const Section> sections() const { return {sections_.data(), section_count_}; }
  Routing routing() const;
  const KernelSet& kernels() const { return main_.kernels; }
  const Blocking& blocking() const { return blocking_; }

  std::uint64_t prepared_bytes() const override { return prepared_bytes_; }
  std::uint64_t signature() const override;
  std::uint64_t prepare_shares(std::uint64_t threads) const override;
  std::uint64_t compute_shares(std::uint64_t threads) const override;
  void prepare(std::uint8_t* prepared, Share share) const override;
  void compute(const std::uint8_t* prepared, ScratchPool& scratch, Share share) const override;

  void compute(const Prepared& prepared, ScratchPool& scratch, Share share) const;
  // The weights that a share of few rows begins with; empty if they are no run of bytes.
  std::span<const std::uint8_t> first_weights(const Prepared& prepared, Share share) const;

 private:
  // W, or the gate.
  struct Side {
    Side(KernelTable& table, const Weights& weights, const ProductCall& call);

    const Weights& weights;
    KernelSet kernels;
    std::size_t direct_section = 0;  // for each kind of kernel
    std::size_t batched_section = 0;
  };
  class Block;

  void add_sections(Side& side);
  std::size_t section_for(const Side& side, std::int64_t batch);
  void fit_blocking(const Side& side);
  // Whether a row's bits are the same in a tile of any height.
  bool ignores_tiles() const;
  template <class Visit>
  void for_blocks(const Prepared& prepared, Share share, const Visit& visit) const;
  template <class Visit>
  void for_summed_blocks(const Prepared& prepared, Range y_rows, Range strips,
                         const Visit& visit) const;
  void zero_unwritten(const Prepared& prepared, Share share) const;

  ProductCall call_;
  std::uint64_t nodes_;
  const RowKernels& rows_;
  Side main_;
  std::optional<Side> gate_;
  Blocking blocking_;
  std::array<Section, 4> sections_;
  std::size_t section_count_ = 0;
  std::uint64_t prepared_bytes_ = 0;
};

}  // namespace qj
