// ROPE. Its cosines and sines are worked out once, for all layers that share them.
#include <bit>
#include <cmath>
#include <numbers>

#include "graph/nodes.hpp"

namespace quantjit::llama {
namespace {

struct Rope {
  enum Mode { kNeighbours = 0, kHalves = 2, kSections = 8, kInterleavedSections = 40 };

  // Which of a token's four positions turns a pair.
  int position_of(int pair) const {
    if (mode != kSections && mode != kInterleavedSections) return 0;
    int rest = pair % (sections[0] + sections[1] + sections[2] + sections[3]);
    if (mode == kInterleavedSections) return rest < 3 * sections[rest % 3] ? rest % 3 : 3;
    int position = 0;
    for (; position < 3 && rest >= sections[position]; ++position) rest -= sections[position];
    return position;
  }

  // The pair that makes so many turns within the original context.
  float pair_with(float turns) const {
    return width * std::log(original_context / (turns * 2 * std::numbers::pi_v<float>)) /
           (2 * std::log(base));
  }

  // YaRN leaves quick pairs as they are, slows the slow ones, and ramps in between.
  float frequency_of(int pair) const {
    double kept = 0;
    if (yarn != 0) {
      const float quick = pair_with(quick_turns);
      const float slow = pair_with(slow_turns);
      const float first = std::max(0.0F, keeps_fractions != 0 ? quick : std::floor(quick));
      const float last = std::min(width - 1.0F, keeps_fractions != 0 ? slow : std::ceil(slow));
      kept = yarn * (1 - std::clamp((pair - first) / std::max(0.001F, last - first), 0.0F, 1.0F));
    }
    return static_cast<float>(std::pow(double{base}, -2.0 * pair / width) *
                              (scale * (1 - kept) + kept));
  }

  float magnitude() const { return factor * (yarn != 0 ? 1 - 0.1F * std::log(scale) : 1); }

  std::int32_t unused;
  std::int32_t width;  // of the part that turns
  std::int32_t mode;
  std::int32_t keeps_fractions;
  std::int32_t original_context;
  float base;
  float scale;
  float yarn;
  float factor;
  float quick_turns;
  float slow_turns;
  std::array<std::int32_t, 4> sections;
  std::int32_t first_turned;
};

std::pair<qj_tensor, qj_tensor> add_angles(Builder& to, const Rope& rope, const Tensor& op) {
  const std::int64_t pairs = rope.width / 2;
  const std::int64_t tokens = op.counts[2];
  const auto step = [&](qj_op kind, const qj_tensor& x, const qj_tensor& z = {}, float a = 0) {
    return to.add({.op = kind, .y = to.temporary({pairs, 1, tokens, 1}), .x = x, .z = z, .a = a});
  };
  std::optional<qj_tensor> angles;
  for (int position = 0; position < 4; ++position) {
    std::vector<float> frequencies(pairs);
    bool is_used = false;
    for (int pair = 0; pair < pairs; ++pair) {
      if (rope.position_of(pair) != position) continue;
      frequencies[pair] = rope.frequency_of(pair);
      is_used = true;
    }
    if (!is_used) continue;
    require(op.sources[1]->counts[0] >= (position + 1) * tokens, "it lacks positions");
    const qj_tensor numbers =
        with_axes(part_of(to[op.sources[1]], 0, position * tokens, tokens), {-1, -1, 0, -1});
    const qj_tensor places =
        to.add({.op = QJ_OP_COPY, .y = to.temporary({1, 1, tokens, 1}), .x = numbers});
    const qj_tensor own =
        step(QJ_OP_MULTIPLY, tensor(to.constant(frequencies).data(), {frequencies.size()}), places);
    angles = angles ? step(QJ_OP_ADD, *angles, own) : own;
  }
  if (op.sources[2] != nullptr)
    angles = step(QJ_OP_DIVIDE, *angles, part_of(to[op.sources[2]], 0, 0, pairs));
  const auto scaled = [&](qj_op function) {
    return step(QJ_OP_AFFINE, step(function, *angles), {}, rope.magnitude());
  };
  return {scaled(QJ_OP_COS), scaled(QJ_OP_SIN)};
}

}  // namespace

void add_rope(Builder& builder, const Tensor& op) {
  const auto rope = std::bit_cast<Rope>(op.parameters);
  const bool has_sections = rope.mode == Rope::kSections || rope.mode == Rope::kInterleavedSections;
  require((rope.mode == Rope::kNeighbours || rope.mode == Rope::kHalves || has_sections) &&
              rope.unused == 0 && rope.first_turned == 0 && (rope.keeps_fractions & ~1) == 0 &&
              rope.width >= 2 && rope.width % 2 == 0,
          kUnknownForm);
  std::vector<std::intptr_t> key(op.parameters.begin(), op.parameters.end());
  key.push_back(op.counts[2]);
  bool may_change = false;
  for (const Tensor* source : {op.sources[1], op.sources[2]}) {
    key.push_back(reinterpret_cast<std::intptr_t>(source));
    may_change |= source != nullptr && builder.flow.is_changed_in_place(*source);
  }
  if (may_change || !builder.angles.contains(key))
    builder.angles[key] = add_angles(builder, rope, op);
  const auto& [cosines, sines] = builder.angles[key];
  builder.add({.op = rope.mode == Rope::kNeighbours ? QJ_OP_ROPE : QJ_OP_ROPE_HALVES,
               .y = builder[&op],
               .x = builder[op.sources[0]],
               .z = cosines,
               .w = sines});
}

}  // namespace quantjit::llama
