// A checked descriptor and what follows from it.
//
// Everything downstream works on *units*: the shortest run of blocks that holds whole transform
// groups and at least 32 weights, a multiple of four. Most formats have one block in a unit. Where
// a row ends inside a unit, the missing blocks count as zero bytes and their activations as zero.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "formats/descriptor/expression.hpp"
#include "formats/descriptor/field.hpp"
#include "formats/descriptor/integer_form.hpp"
#include "formats/descriptor/transform.hpp"
#include "formats/layout/panel_layout.hpp"

namespace qj {

// No kernel has the last mode, which stands for one of the others; see resolve_mode.
enum class Activations { f32, i8, i16, bf16, w12a12, w8a8, w7a7, automatic };
inline constexpr std::array<const char*, 8> kActivationNames = {"f32",    "i8",   "i16",  "bf16",
                                                                "w12a12", "w8a8", "w7a7", "auto"};
inline constexpr auto kKernelModes = static_cast<std::size_t>(Activations::automatic);
constexpr const char* mode_name(Activations mode) {
  return kActivationNames[static_cast<int>(mode)];
}
constexpr bool has_integers(Activations mode) {
  return mode == Activations::i8 || mode == Activations::i16;
}

// See WideRounding.
constexpr bool is_wide(Activations mode) {
  return mode >= Activations::w12a12 && mode <= Activations::w7a7;
}
// The largest magnitude of a code of x, and in the wide modes of W too.
constexpr float largest_code(Activations mode) {
  return mode == Activations::w12a12 ? 2047 : mode == Activations::w7a7 ? 63 : 127;
}

// Of a wide mode, unless one unit is longer. So many products of 12 bits just fit 32.
inline constexpr int kLongestSpan = 512;

// Weights that kernels take at once: one byte each in a 32-bit lane.
inline constexpr int kQuad = 4;

// The entry of a field that one weight of a unit reads.
struct EntryPlace {
  const Cell* cell;
  int byte_offset;  // of its block in the unit; 0 in the row header
  int column;
};

struct Method;

struct Format {
  std::string name;
  std::string descriptor;
  std::int64_t gguf_type = -1;
  std::vector<std::int64_t> gguf_fork_types;  // ids that some fork gives it

  int block_weights = 0;
  int block_bytes = 0;
  int header_bytes = 0;
  std::vector<Field> fields;  // by first bit, so that names do not matter
  Expression value;
  Transform transform;

  // Set by derive_properties.
  int in_multiple = 0;
  int unit_blocks = 0;
  int unit_weights = 0;
  int unit_bytes = 0;
  PanelLayout panel_unit;
  PanelLayout panel_header;
  std::optional<IntegerForm> integer_form;  // if i8 activations can be used
  std::string content;                      // equal for formats that mean the same
  std::uint64_t content_hash = 0;

  // Set by the quantizer on first use.
  mutable std::mutex method_mutex;
  mutable std::shared_ptr<const Method> method;

  int root() const { return value.size() - 1; }
  double bits_per_weight() const { return 8.0 * block_bytes / block_weights; }
  bool is_plain_floats() const { return block_weights == 1 && block_bytes >= 2; }
  EntryPlace place(const Field& field, int weight) const;
  // How many consecutive weights of a unit share the value of `node`.
  int span(const Expression& expression, int node) const;
  std::vector<std::string> field_names() const;
  Activations effective(Activations wanted) const {
    if (wanted == Activations::w12a12 && unit_weights > kLongestSpan) return Activations::f32;
    // A rounded codebook would cost more accuracy than a second digit gains.
    const bool serves =
        integer_form && (wanted != Activations::i16 || integer_form->rounded_levels.empty());
    return serves || !has_integers(wanted) ? wanted : Activations::f32;
  }
};

using FormatPtr = std::shared_ptr<const Format>;

void derive_properties(Format& format);

}  // namespace qj
