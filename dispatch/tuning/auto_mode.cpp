#include "dispatch/tuning/auto_mode.hpp"

#include "dispatch/cpu/cpu.hpp"

namespace qj {
namespace {

// From here on, w8a8 wins back what it spends on rotating and rounding W.
constexpr std::uint64_t kLeastWideRows = 96;

// What w8a8 adds to the error must vanish beside the format's own, or be made up for by what its
// rotation spares x, which i8 rounds in long groups for some formats.
bool hides_wide_rounding(const Format& format) {
  const bool has_long_groups = format.integer_form && format.integer_form->group >= 256;
  return format.bits_per_weight() <= (has_long_groups ? 7 : 5);
}

// Whether bf16 holds the weights, or moves them far less than their own rounding did.
bool hides_bfloats(const Format& format) {
  const Node& root = format.value[format.root()];
  if (root.kind == Node::Kind::field && format.fields[root.left].type == FieldType::bf16)
    return true;
  return format.bits_per_weight() < 9;
}

}  // namespace

Activations resolve_mode(Activations wanted, const Format& format, Isa isa, std::uint64_t rows) {
  if (wanted != Activations::automatic) return wanted;
  const Target target = host_cpu().target(isa);
  const bool is_faster = format.integer_form ? target.has_vnni() : target.has(kAvx2);
  if (is_faster && rows >= kLeastWideRows && hides_wide_rounding(format)) return Activations::w8a8;
  if (format.integer_form) return Activations::i8;
  return target.has(kAvx512Bf16) && hides_bfloats(format) ? Activations::bf16 : Activations::f32;
}

}  // namespace qj
