#include "formats/quantize/levels.hpp"

#include <cmath>

#include "formats/arithmetic.hpp"
#include "formats/quantize/codes.hpp"
#include "formats/quantize/refusal.hpp"

namespace qj {
namespace {

constexpr float kMaxGapStep = 2.25F;  // from one gap to the next, in regular levels

int field_mentions(const Expression& nodes, int node) {
  const Node& n = nodes[node];
  if (n.is_leaf()) return n.kind == Node::Kind::field ? 1 : 0;
  return field_mentions(nodes, n.left) + field_mentions(nodes, n.right);
}

float value_of(const Format& format, const Expression& nodes, int node, std::span<const int> fields,
               std::uint64_t joined) {
  std::vector<float> field_values(format.fields.size());
  for (const int index : fields) {
    const Field& field = format.fields[index];
    field_values[index] = code_value(field, joined & low_mask(code_bits(field)));
    joined >>= code_bits(field);
  }
  return nodes.evaluate(node, field_values);
}

bool is_whole(float value) { return value == std::rint(value); }

class LadderBuilder {
 public:
  LadderBuilder(const Format& format, const Expression& nodes, int node)
      : format_(format), nodes_(nodes), node_(node), fields_(nodes.fields(node)) {}

  Ladder build() const {
    // With only +, - and *, a node is a linear function of a field that it mentions once.
    if (field_mentions(nodes_, node_) == 1) {
      const Field& field = format_.fields[fields_[0]];
      // A selector can multiply the field by zero.
      if (field.is_integer() && (evaluate(0) != evaluate(1) || field.width > kMaxListedBits)) {
        return even(field);
      }
      if (field.is_float() && field.width > 8) return wide_float(field);
    }
    return list();
  }

 private:
  float evaluate(std::uint32_t joined) const {
    return value_of(format_, nodes_, node_, fields_, joined);
  }

  void require(bool holds, std::string_view problem) const {
    if (holds) return;
    refuse_to_quantize(format_,
                       fmt::format("`{}` {}", nodes_.text(node_, format_.field_names()), problem));
  }

  void require_varies(float from, float to) const {
    require(std::isnormal(to - from), "has no range of finite values");
  }

  EvenLadder even(const Field& field) const {
    const auto all = static_cast<int>(low_mask(field.width));
    const int lowest = field.type == FieldType::sint ? ~(all / 2) : 0;
    const auto least = static_cast<int>(std::max<double>(lowest, field.least_written));
    const auto most = static_cast<int>(std::min<double>(lowest + all, field.most_written));
    const float from = evaluate(least);
    const float to = evaluate(most);
    require_varies(from, to);
    return {{from, static_cast<std::uint32_t>(least & all)}, to, most - least};
  }

  FloatLadder wide_float(const Field& field) const {
    const float at_zero = evaluate(0);
    const float at_one = evaluate(encode_float(field, 1));
    require_varies(at_zero, at_one);
    return {field, at_one - at_zero, at_zero};
  }

  ListLadder list() const {
    const int bits = code_bits(format_, fields_);
    require(bits <= kMaxListedBits,
            fmt::format(
                "depends on {} bits, but at most {} can be searched together; narrow its fields",
                bits, kMaxListedBits));
    std::vector<Level> levels;
    for (std::uint32_t code = 0; code < 1U << bits; ++code) {
      const float value = evaluate(code);
      if (std::isfinite(value) && may_write(format_, fields_, code))
        levels.push_back({value, code});
    }
    require(!levels.empty(), "is never finite");
    return ListLadder(std::move(levels));
  }

  const Format& format_;
  const Expression& nodes_;
  int node_;
  std::vector<int> fields_;
};

bool has_regular_gaps(const Levels& levels) {
  if (levels.count() < 2) return false;
  const auto gap = [&](std::int64_t i) { return levels.at(i + 1).value - levels.at(i).value; };
  float narrowest = gap(0);
  float widest = gap(0);
  for (std::int64_t i = 1; i + 1 < levels.count(); ++i) {
    if (std::max(gap(i) / gap(i - 1), gap(i - 1) / gap(i)) > kMaxGapStep) return false;
    narrowest = std::min(narrowest, gap(i));
    widest = std::max(widest, gap(i));
  }
  const float least_outer = std::min(gap(0), gap(levels.count() - 2));
  return widest <= 5 * narrowest && widest <= 1.5F * least_outer;
}

}  // namespace

Levels::Levels(const Format& format, const Expression& nodes, int node)
    : fields_(nodes.fields(node)),
      ladder_(LadderBuilder(format, nodes, node).build()),
      count_(with_ladder(
          [](const auto& ladder) { return std::int64_t{ladder.last()} - ladder.first() + 1; })),
      lowest_(at(0).value),
      highest_(at(count_ - 1).value) {
  int shift = 0;
  for (const int index : fields_) {
    writers_.emplace_back(format, format.fields[index], shift);
    shift += code_bits(format.fields[index]);
  }
  if (count_ > 1)
    outer_gap_ = std::abs(extreme() - at(extreme() == lowest_ ? 1 : count_ - 2).value);
  const bool is_exact = nodes[node].is_leaf() || std::holds_alternative<ListLadder>(ladder_) ||
                        (is_even() && is_whole(lowest_) && is_whole(outer_gap_));
  if (!is_exact) {
    decode_ = [&format, nodes, node, fields = fields_](std::uint32_t code) {
      return value_of(format, nodes, node, fields, code);
    };
  }
  for (const int step : {-1, 0, 1}) {
    spread_ = std::max(spread_, std::abs(ratio(extreme(), at(index_nearest(0) + step).value)));
  }
  is_regular_ = is_even() || (!is_wide_float() && has_regular_gaps(*this));
}

Level Levels::as_decoded(Level level) const {
  const float value = decode_(level.code);
  return {std::isfinite(value) ? value : level.value, level.code};
}

}  // namespace qj
