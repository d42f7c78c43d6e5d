#include "graph/product.hpp"

#include <algorithm>

#include "foreign/tensors.hpp"
#include "formats/arithmetic.hpp"
#include "formats/range.hpp"
#include "weights/in_place.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {
namespace {

// Floats from each row to the next; 0 if that varies, or if rows overlap.
std::uint64_t row_stride(const Tensor& tensor) {
  const std::size_t dense = sizeof(float) * tensor.counts[0];
  std::size_t step = dense;
  std::int64_t rows = 1;
  for (int axis = 1; axis < 4; rows *= tensor.counts[axis++]) {
    if (tensor.counts[axis] == 1) continue;
    if (rows == 1) step = tensor.steps[axis];
    if (tensor.steps[axis] != step * rows) return 0;
  }
  return step >= dense && step % sizeof(float) == 0 ? step / sizeof(float) : 0;
}

// A node, and what must be copied into the work buffer before the library can take it: each result
// row's matrix, if there are several, and its row of x, if those are unevenly spaced.
class Node {
 public:
  Node(const Host& host, const Tensor& op)
      : op_(op),
        weights_(*op.sources[0]),
        x_(*op.sources[1]),
        ids_(op.op == host.mul_mat_id ? op.sources[2] : nullptr),
        routed_(ids_ != nullptr || weights_.rows() != weights_.counts[1]),
        shares_x_(ids_ != nullptr && x_.counts[1] == 1),
        x_stride_(shares_x_ || x_.rows() == op.rows() ? row_stride(x_) : 0) {}

  bool gathers_x() const { return x_stride_ == 0; }
  std::size_t staged_bytes() const {
    return choice_bytes() + (gathers_x() ? sizeof(float) * op_.rows() * x_.counts[0] : 0);
  }
  std::span<std::byte> workspace(std::span<std::byte> work) const {
    return work.subspan(std::min(staged_bytes(), work.size()));
  }

  void stage_choices(std::byte* staged) const {
    if (!routed_) return;
    for_rows({0, op_.rows()}, [&](std::int64_t row, auto i1, auto i2, auto i3) {
      const std::int64_t in_turn = i3 * weights_.counts[3] / op_.counts[3] * weights_.counts[2] +
                                   i2 * weights_.counts[2] / op_.counts[2];
      choices(staged)[row] =
          ids_ != nullptr ? *ids_->at<std::int32_t>(i1, i2) : static_cast<std::int32_t>(in_turn);
    });
  }

  void stage_x(std::byte* staged, qj::Share share) const {
    for_rows(share.of(op_.rows()), [&](std::int64_t row, auto i1, auto i2, auto i3) {
      std::copy_n(x_.at<float>(0, i1 % x_.counts[1], i2, i3), x_.counts[0],
                  gathered(staged) + row * x_.counts[0]);
    });
  }

  Matmul call(const AnyWeights& weights, std::byte* staged, Activations mode) const {
    const std::uint64_t m = gathers_x() ? op_.rows() : x_.rows();
    const std::uint64_t stride = gathers_x() ? x_.counts[0] : x_stride_;
    MatmulOptions options = {.activations = mode};
    if (routed_) {
      options.chosen = shares_x_ && !gathers_x() ? op_.counts[1] : 1;
      options.experts = std::span(choices(staged), op_.rows());
    }
    return {m,
            std::span(gathers_x() ? gathered(staged) : x_.at<float>(0, 0), m * stride),
            stride,
            weights,
            std::span(op_.at<float>(0, 0), op_.rows() * op_.counts[0]),
            0,
            options};
  }

 private:
  std::size_t choice_bytes() const {
    return routed_ ? qj::round_up<std::size_t>(4 * op_.rows(), qj::kLineBytes) : 0;
  }
  static std::int32_t* choices(std::byte* staged) {
    return reinterpret_cast<std::int32_t*>(staged);
  }
  float* gathered(std::byte* staged) const {
    return staged != nullptr ? reinterpret_cast<float*>(staged + choice_bytes()) : nullptr;
  }
  template <class Visit>
  void for_rows(qj::Range rows, const Visit& visit) const {
    for (std::int64_t row = rows.first; row < rows.last; ++row) {
      const auto [i1, i2, i3] = op_.place_of(row);
      visit(row, i1, i2, i3);
    }
  }

  const Tensor& op_;
  const Tensor& weights_;
  const Tensor& x_;
  const Tensor* ids_;
  bool routed_;
  bool shares_x_;  // among a token's experts
  std::uint64_t x_stride_;
};

}  // namespace

const AnyWeights& Product::weights_of(const Tensor& op) const {
  if (!plugin_.host.has_known_form(op)) throw std::runtime_error(kUnknownForm);
  const Tensor& weights = *op.sources[0];
  if (is_foreign(&weights)) return foreign_weights(plugin_.host, weights);
  return plugin_.host.is_ordinary(weights.stored().buffer) ? view_in_place(plugin_, weights)
                                                           : weight_of(weights)->served();
}

// ggml, too, rounds x to bf16 for such weights.
Activations Product::product_mode(const Tensor& op) const {
  const Activations mode = mode_for(op);
  return mode == Activations::i8 && op.sources[0]->type == kBf16Type ? Activations::bf16 : mode;
}

bool Product::is_batch(const Tensor& op) const {
  return (op.op == plugin_.host.mul_mat_id ? op.counts[2] : op.rows()) > 1;
}

// ggml aborts at an expert that does not exist.
bool Product::is_sound(const Tensor& op) const {
  if (op.op != plugin_.host.mul_mat_id) return true;
  for (std::int64_t row = 0; row < op.rows(); ++row) {
    const auto id = *op.sources[2]->at<std::int32_t>(row % op.counts[1], row / op.counts[1]);
    if (id < -1 || id >= op.sources[0]->counts[2]) return false;
  }
  return true;
}

std::size_t Product::work_bytes(const Tensor& op) const {
  const Node node(plugin_.host, op);
  return node.staged_bytes() +
         context().workspace_size(node.call(weights_of(op), nullptr, product_mode(op)));
}

void Product::run(const Tensor& op, Turn& turn) const {
  using Work = std::span<std::byte>;
  const Node node(plugin_.host, op);
  std::optional<Matmul> call;
  const bool fits = node.staged_bytes() <= turn.work().size();
  if (node.gathers_x()) {
    turn.all([&](Work work, std::uint64_t ith, std::uint64_t nth) {
      if (fits) node.stage_x(work.data(), {ith, nth});
    });
  }
  turn.all([&](Work work, std::uint64_t ith, std::uint64_t nth) {
    // Only the first share reads the choices.
    if (ith == 0 && fits) node.stage_choices(work.data());
    call.emplace(node.call(weights_of(op), work.data(), product_mode(op)));
    context().prepare(*call, node.workspace(work), ith, nth);
  });
  turn.take_shares([&](std::uint64_t threads) { return context().share_count(*call, threads); },
                   [&](Work work, std::uint64_t ith, std::uint64_t nth) {
                     context().compute(*call, node.workspace(work), ith, nth);
                   });
}

}  // namespace quantjit::llama
