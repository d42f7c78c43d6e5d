#include "runtime/simd/activation_packer.hpp"

#include <algorithm>
#include <array>

#include "formats/arithmetic.hpp"
#include "formats/reference/interpreter.hpp"

namespace qj {

void pack_activations(const Format& format, const DotPlan& plan, std::span<const float> x, int row,
                      int rows, std::uint8_t* tile) {
  const auto pack_groups = group_packer(plan.target).pack;
  const std::size_t unit = format.unit_weights;
  const std::size_t step = std::max<std::size_t>(unit, plan.group);
  const bool is_padded = x.size() % unit != 0;
  const std::size_t unpadded = is_padded ? x.size() / step * step : x.size();
  const std::size_t ready = format.transform.stages.empty() ? unpadded : 0;
  if (ready != 0) pack_groups(plan, x.first(ready), row, rows, tile);
  // The rest must first be rotated or padded.
  std::array<float, kLargestUnit> staged;
  const std::size_t most = kLargestUnit / step * step;
  for (std::size_t start = ready; start < x.size(); start += most) {
    const std::span part = x.subspan(start, std::min(most, x.size() - start));
    const std::span units = std::span(staged).first(round_up(part.size(), unit));
    prepare_reference(format, Activations::f32, part, units);
    pack_groups(plan, units, row, rows, tile + rows * plan.bytes(start));
  }
}

}  // namespace qj
