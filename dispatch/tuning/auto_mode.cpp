#include "dispatch/tuning/auto_mode.hpp"

#include "dispatch/cpu/cpu.hpp"

namespace qj {
namespace {

// What a wide mode adds to the error must vanish beside the format's own, or be made up for by what
// its rotation spares x, which i8 and ggml round in long groups for some formats.
struct WideRule {
  Activations mode;
  double most_bits;  // for each weight
  double most_bits_with_long_groups;
  bool minds_outliers;
  std::uint64_t least_rows;  // that win back the rotating and rounding of W
};

constexpr WideRule kSevenBits = {Activations::w7a7, 3.5, 4.5, true, 128};
constexpr WideRule kEightBits = {Activations::w8a8, 5, 7, false, 224};
constexpr int kLongGroup = 256;
constexpr std::uint64_t kLeastRowsOverFloats = 32;
constexpr std::uint64_t kLeastRowsOverBfloats = 192;

// A matrix that widens its input reads a model's residual stream, whose outliers cost long groups
// the most. One that narrows it may read an MLP's activations, whose outliers fill a whole span.
bool allows(const WideRule& rule, const Format& format, const ProductShape& shape) {
  // What pads a row's last unit is rotated with it, and need not decode to zero.
  if (shape.in % format.unit_weights != 0) return false;
  if (rule.minds_outliers && shape.out < shape.in) return false;
  const bool has_long_groups = format.integer_form && format.integer_form->group >= kLongGroup;
  const bool spares_x = has_long_groups && (!rule.minds_outliers || shape.out > 2 * shape.in);
  return shape.rows >= (format.integer_form ? rule.least_rows : kLeastRowsOverFloats) &&
         format.bits_per_weight() <= (spares_x ? rule.most_bits_with_long_groups : rule.most_bits);
}

// Whether bf16 holds the weights, or moves them far less than their own rounding did.
bool hides_bfloats(const Format& format) {
  const Node& root = format.value[format.root()];
  if (root.kind == Node::Kind::field && format.fields[root.left].type == FieldType::bf16)
    return true;
  return format.bits_per_weight() < 9;
}

}  // namespace

Activations resolve_mode(Activations wanted, const Format& format, Isa isa,
                         const ProductShape& shape) {
  if (wanted != Activations::automatic) return wanted;
  const Target target = host_cpu().target(isa);
  const std::optional<IntegerForm>& form = format.integer_form;
  // Winograd's form needs idle pipes for its additions. Without VNNI, only i8's narrow codes are
  // faster.
  const bool seven_gain = target.has_vnni()
                              ? host_cpu().core == Core::zen5
                              : target.has(kAvx2) && (!form || form->has_wide_codes());
  if (seven_gain && allows(kSevenBits, format, shape)) return kSevenBits.mode;
  const bool eight_gain = form ? target.has_vnni() : target.has(kAvx2);
  if (eight_gain && allows(kEightBits, format, shape)) return kEightBits.mode;
  if (form) return Activations::i8;
  const bool takes_bfloats = target.has(kAvx512Bf16) && hides_bfloats(format);
  // Twelve bits under a rotation are about as fine as a 16-bit float.
  if (target.has(kAvx2) && format.bits_per_weight() <= 16 &&
      shape.rows >= (takes_bfloats ? kLeastRowsOverBfloats : kLeastRowsOverFloats))
    return format.effective(Activations::w12a12);
  return takes_bfloats ? Activations::bf16 : Activations::f32;
}

std::optional<Activations> amx_mode(Activations wanted, const Format& format, Isa isa,
                                    std::uint64_t in) {
  if (isa != Isa::amx) return {};
  if (wanted == Activations::w8a8 || wanted == Activations::bf16) return wanted;
  if (wanted != Activations::automatic) return {};
  if (allows(kEightBits, format, {.rows = UINT64_MAX, .in = in})) return kEightBits.mode;
  return hides_bfloats(format) ? std::optional(Activations::bf16) : std::nullopt;
}

}  // namespace qj
