#include "graph/check.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "graph/nodes.hpp"
#include "weights/buffer_type.hpp"

namespace quantjit::llama {
namespace {

// Root mean squares, over that of the result. The two round x, q and sums in their own ways, and
// ggml takes GELU from a table of 16-bit floats.
constexpr double kToleranceOfProducts = 0.1;
constexpr double kToleranceOfRows = 0.01;

using Bytes = std::vector<std::byte>;

class PieceCheck {
 public:
  PieceCheck(const Plan& plan, const Piece& piece)
      : plan_(plan),
        host_(plan.flow.host),
        first_(piece.nodes.first),
        nodes_(std::span(plan.flow.nodes).subspan(piece.nodes.first, piece.nodes.size())) {}

  bool ggml_can_compute() const {
    return std::ranges::none_of(
        nodes_, [](const Node& node) { return is_foreign(node.tensor->sources[0]); });
  }

  int compute_by_ggml(const Shadow::Compute& compute) {
    // One at a time, as ggml would leave out a result in fusing two.
    for (const Node& node : nodes_) {
      unpack_for(*node.tensor);
      is_conclusive &= !host_.is_product(*node.tensor) || !is_faint(*node.tensor->sources[1]);
      Tensor* alone = node.tensor;
      if (const int status = compute({&alone, 1}); status != kSuccess) return status;
    }
    return kSuccess;
  }

  std::vector<Bytes> save() const {
    std::vector<Bytes> saved;
    saved.reserve(nodes_.size());
    for (const Node& node : nodes_)
      saved.emplace_back(node.tensor->data, node.tensor->data + host_.bytes_of(*node.tensor));
    return saved;
  }

  void restore(const std::vector<Bytes>& saved) const {
    for (std::size_t i = 0; i < nodes_.size(); ++i)
      std::ranges::copy(saved[i], nodes_[i].tensor->data);
  }

  // With ggml's results in their places.
  void compare(const std::vector<Bytes>& before, const std::vector<Bytes>& ours) const {
    const double tolerance =
        std::ranges::any_of(nodes_, is_heavy) ? kToleranceOfProducts : kToleranceOfRows;
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (!is_kept(i)) continue;
      const Node& node = nodes_[i];
      const double error = node.op == "ARGSORT" ? error_of_order(node, ours[i])
                                                : error_of(*node.tensor, before[i], ours[i]);
      if (error <= tolerance) continue;
      throw std::runtime_error(
          fmt::format("{} of {} is {:.3g} from ggml's result; report it, and set QUANTJIT_FUSE=0 "
                      "or run without the plug-in",
                      node.op, host_.describe(*node.tensor), error));
    }
  }

  bool is_conclusive = true;

 private:
  // ggml keeps the scales of x in 16 bits, which fail below this.
  bool is_faint(const Tensor& x) const {
    constexpr double kLeastMeanSquare = 1e-8;
    const std::span values(reinterpret_cast<const float*>(x.data),
                           host_.bytes_of(x) / sizeof(float));
    return std::inner_product(values.begin(), values.end(), values.begin(), 0.0) <
           kLeastMeanSquare * static_cast<double>(values.size());
  }

  bool is_kept(std::size_t index) const {
    const Tensor& own = *nodes_[index].tensor;
    return !plan_.is_vanished[first_ + index] && !plan_.flow.is_temporary(own) &&
           std::ranges::none_of(nodes_.subspan(index + 1), [&](const Node& later) {
             return &later.tensor->stored() != &own.stored() &&
                    plan_.flow.share_bytes(*later.tensor, own);
           });
  }

  // Of equal values, either may come first.
  double error_of_order(const Node& node, const Bytes& ours) const {
    const Tensor& sorted = *node.tensor;
    const Tensor& x = *sorted.sources[0];
    const auto* theirs = reinterpret_cast<const std::int32_t*>(sorted.data);
    const auto* own = reinterpret_cast<const std::int32_t*>(ours.data());
    const std::int64_t used = used_places(plan_.flow, node);
    for (std::int64_t row = 0; row < sorted.rows(); ++row) {
      const auto* values = reinterpret_cast<const float*>(x.data + row * x.steps[1]);
      for (std::int64_t i = row * sorted.counts[0]; i < row * sorted.counts[0] + used; ++i) {
        if (values[own[i]] < values[theirs[i]] || values[own[i]] > values[theirs[i]]) return 1;
      }
    }
    return 0;
  }

  // Over the values that either has changed, since a cache has many others.
  double error_of(const Tensor& tensor, const Bytes& before, const Bytes& ours) const {
    const TypeTraits& traits = host_.traits_of(tensor.type);
    if (tensor.type != kF32Type && traits.to_float == nullptr)
      return std::memcmp(ours.data(), tensor.data, ours.size()) != 0 ? 1 : 0;
    const auto decoded = [&](const std::byte* bytes) {
      std::vector<float> values(ours.size() / traits.block_bytes * traits.block_weights);
      if (tensor.type == kF32Type) {
        std::memcpy(values.data(), bytes, ours.size());
      } else {
        traits.to_float(bytes, values.data(), std::ssize(values));
      }
      return values;
    };
    const std::array values = {decoded(before.data()), decoded(ours.data()), decoded(tensor.data)};
    double errors = 0;
    double squares = 0;
    for (std::size_t i = 0; i < values[0].size(); ++i) {
      const auto [old, own, theirs] =
          std::array<double, 3>{values[0][i], values[1][i], values[2][i]};
      if (std::isfinite(theirs) && (theirs != old || tensor.viewed == nullptr))
        squares += theirs * theirs;
      // Where ggml has no finite answer, any will do.
      if (std::isfinite(theirs)) errors += (own - theirs) * (own - theirs);
    }
    return errors == 0 ? 0 : std::sqrt(errors / squares);
  }

  const Plan& plan_;
  const Host& host_;
  std::int64_t first_;
  std::span<const Node> nodes_;
};

}  // namespace

int run_and_check(Plugin& plugin, const Plan& plan, Shadow& shadow, std::span<std::byte> workspace,
                  const Shadow::Compute& compute) {
  for (std::int64_t index = 0; index < std::ssize(plan.pieces); ++index) {
    PieceCheck check(plan, plan.pieces[index]);
    const bool compares = plan.pieces[index].graph && check.ggml_can_compute();
    const std::vector<Bytes> before = compares ? check.save() : std::vector<Bytes>();
    if (const int status = shadow.run({index, index + 1}, workspace, compute); status != kSuccess)
      return status;
    if (!compares) continue;
    const std::vector<Bytes> ours = check.save();
    check.restore(before);
    if (const int status = check.compute_by_ggml(compute); status != kSuccess) return status;
    if (check.is_conclusive) check.compare(before, ours);
    if (check.is_conclusive) plugin.report.count_checked_group();
    check.restore(ours);
  }
  return kSuccess;
}

}  // namespace quantjit::llama
