#include "speed/tuning/probe.hpp"

#include <algorithm>
#include <cmath>

#include "io/random_operands.hpp"

namespace jitbench {

Layers::Layers(const Subject& subject, Order order) {
  std::uint64_t bytes = 0;
  for (const quantjit::Shape& shape : subject.shapes) {
    bytes += subject.format.packed_size(order, shape);
  }
  for (const quantjit::Shape& shape : subject.shapes) {
    matrices_.emplace_back(random_weights(subject.format, shape, order),
                           copies_to_outgrow_caches(bytes));
  }
}

Probe::Probe(Layers& layers, Activations mode, std::uint64_t m, std::uint64_t most_work)
    : layers_(&layers), mode_(mode), m_(m) {
  constexpr std::uint64_t kRowMultiple = 64;  // so that the cut adds no ragged edge
  std::uint64_t longest_in = 0;
  for (const WeightCopies& copies : layers.matrices()) {
    const AnyWeights& matrix = copies.all().front();
    const std::uint64_t rows = 1 + most_work / layers.matrices().size() / m / matrix.in();
    rows_.push_back(std::min(round_up(rows, kRowMultiple), matrix.out()));
    y_.resize(y_.size() + m * rows_.back());
    longest_in = std::max(longest_in, matrix.in());
  }
  x_ = random_activations(m, longest_in);
}

void Probe::run(const Context& context) {
  const std::size_t turn = layers_->take_turn();
  std::span<float> y = y_;
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    const AnyWeights matrix = layers_->matrices()[i].all()[turn].rows(0, rows_[i]);
    context.matmulWT(quantjit::Matmul(m_, x_, 0, matrix, y, 0, mode_));
    y = y.subspan(m_ * rows_[i]);
  }
}

std::vector<float> Probe::outputs(const Context& context) {
  std::ranges::fill(y_, NAN);  // an earlier run must not hide a missing output
  run(context);
  return y_;
}

Activations Probe::served_mode(const Context& context) const {
  const AnyWeights& matrix = layers_->matrices().front().all().front();
  return static_cast<Activations>(context.kernel(matrix, m_, mode_).activations);
}

}  // namespace jitbench
