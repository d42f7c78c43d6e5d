#include "speed/tuning/probe.hpp"

#include <algorithm>
#include <cmath>

#include "io/random_operands.hpp"
#include "speed/attention/workload.hpp"

namespace jitbench {
namespace {

// Multiplies `m` rows by each matrix of the layer that was used longest ago.
class ProductProbe : public Probe {
 public:
  ProductProbe(Layers& layers, Activations mode, std::uint64_t m, std::uint64_t most_work)
      : layers_(layers), mode_(mode), m_(m) {
    constexpr std::uint64_t kRowMultiple = 64;  // so that the cut adds no ragged edge
    std::uint64_t longest_in = 0;
    for (const WeightCopies& copies : layers.matrices) {
      const AnyWeights& matrix = copies.all().front();
      const std::uint64_t rows = 1 + most_work / layers.matrices.size() / m / matrix.in();
      rows_.push_back(std::min(round_up(rows, kRowMultiple), matrix.out()));
      y_.resize(y_.size() + m * rows_.back());
      longest_in = std::max(longest_in, matrix.in());
    }
    x_ = random_activations(m, longest_in);
  }

  void run(const Context& context) override {
    const std::size_t turn = layers_.turns++ % layers_.matrices[0].all().size();
    std::span<float> y = y_;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      const AnyWeights matrix = layers_.matrices[i].all()[turn].rows(0, rows_[i]);
      context.matmulWT(quantjit::Matmul(m_, x_, 0, matrix, y, 0, mode_));
      y = y.subspan(m_ * rows_[i]);
    }
  }

  Activations served_mode(const Context& context) const override {
    const AnyWeights& matrix = layers_.matrices[0].all()[0];
    return static_cast<Activations>(context.kernel(matrix, m_, mode_).activations);
  }

 private:
  Layers& layers_;
  Activations mode_;
  std::uint64_t m_;
  std::vector<std::uint64_t> rows_;  // used of each matrix
  std::vector<float> x_;
};

class AttentionProbe : public Probe {
 public:
  AttentionProbe(const Format& format, Activations mode, std::uint64_t tokens,
                 std::uint64_t most_work)
      : workload_(format, shape_for(format, tokens, most_work), tokens, 0),
        caches_(workload_.copy_caches()),
        // Whatever entry serves `i8` also serves `auto`, which most calls ask for.
        mode_(mode == Activations::f32 && format.info().i8_group != 0 ? mode
                                                                      : Activations::automatic) {
    y_.resize(workload_.outputs());
  }

  void run(const Context& context) override {
    workload_.attend(context, mode_, caches_, turns_++ % workload_.copies, y_);
  }
  Activations served_mode(const Context& /*context*/) const override { return mode_; }

 private:
  static AttentionShape shape_for(const Format& format, std::uint64_t tokens,
                                  std::uint64_t most_work) {
    AttentionShape shape;
    shape.width = round_up(shape.width, format.info().in_multiple);
    shape.positions =
        std::clamp(most_work / (2 * tokens * shape.heads * shape.width), tokens, shape.positions);
    return shape;
  }

  AttentionWorkload workload_;
  HugePages caches_;
  Activations mode_;
  std::size_t turns_ = 0;
};

}  // namespace

std::vector<float> Probe::outputs(const Context& context) {
  std::ranges::fill(y_, NAN);  // an earlier run must not hide a missing output
  run(context);
  return y_;
}

Layers::Layers(const Subject& subject, Order order) {
  std::uint64_t bytes = 0;
  for (const quantjit::Shape& shape : subject.shapes)
    bytes += subject.format.packed_size(order, shape);
  for (const quantjit::Shape& shape : subject.shapes) {
    matrices.emplace_back(random_weights(subject.format, shape, order),
                          copies_to_outgrow_caches(bytes));
  }
}

Probe& Probes::get(Order order, std::uint64_t m, std::uint64_t most_work) {
  std::unique_ptr<Probe>& probe = probes_[{order, m, most_work}];
  if (probe) return *probe;
  if (subject_.is_cache()) {
    probe = std::make_unique<AttentionProbe>(subject_.format, mode_, m, most_work);
  } else {
    Layers& layers = layers_.try_emplace(order, subject_, order).first->second;
    probe = std::make_unique<ProductProbe>(layers, mode_, m, most_work);
  }
  return *probe;
}

}  // namespace jitbench
