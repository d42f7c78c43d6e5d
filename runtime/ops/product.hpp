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

// Checked arguments, as in qj_matmul.
struct ProductCall {
  const Weights* weights = nullptr;
  Activations mode = Activations::f32;
  std::int64_t m = 0;
  InputRows x;
  OutputRows y;
  const float* bias = nullptr;
  bool accumulate = false;
  const Weights* gate = nullptr;
  Function gating;
  const float* gate_bias = nullptr;
  std::int64_t chosen = 0;  // experts for each row; 0 for a dense product
  const std::int32_t* experts = nullptr;
};

class Product final : public Operation {
 public:
  // It keeps a reference to `call`.
  Product(KernelTable& table, const ProductCall& call, std::uint64_t nodes);

  const ProductCall& call() const { return call_; }
  const KernelSet& kernels() const { return main_.kernels; }
  const Blocking& blocking() const { return blocking_; }

  std::uint64_t prepared_bytes() const override { return prepared_bytes_; }
  std::uint64_t signature() const override;
  std::uint64_t prepare_shares(std::uint64_t threads) const override;
  std::uint64_t compute_shares(std::uint64_t threads) const override;
  void prepare(std::uint8_t* prepared, Share share) const override;
  void compute(const std::uint8_t* prepared, ScratchPool& scratch, Share share) const override;

 private:
  // x in one layout, and where that lies in the workspace.
  struct Section {
    TileLayout layout;
    std::uint64_t offset = 0;
  };
  // W, or the gate.
  struct Side {
    Side(KernelTable& table, const Weights& weights, const ProductCall& call);

    const Weights& weights;
    KernelSet kernels;
    std::uint64_t direct_offset = 0;  // of the section for each kind of kernel
    std::uint64_t batched_offset = 0;
  };
  class Block;

  void add_sections(Side& side);
  std::uint64_t section_for(const Side& side, std::int64_t batch);
  void fit_blocking(const Side& side);
  Routing routing() const;
  void zero_unrouted(const std::uint8_t* prepared, Share share) const;

  const ProductCall& call_;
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
