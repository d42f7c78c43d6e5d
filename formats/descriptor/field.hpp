// A field is a set of numbers stored in a block. Each distinct group of bits is a *cell*. The
// field's *entries* spread evenly over the block's weights, and each reads one cell. Entries that
// share a cell may read different *columns* of it, such as the eight values of one grid index.
// A cell's bits are the *code* that the type or table reads, unless the field computes one from
// them.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "formats/descriptor/computation.hpp"

namespace qj {

enum class FieldType {
  uint,
  sint,
  f16,
  bf16,
  f32,
  e4m3,
  e5m2,
  ue4m3,
  power_of_two,  // 2^(code - bias)
  base3,         // column c is digit c of a base-3 fraction of 256
  parity,        // column c is bit c; one more column makes the count of set bits even
  table
};

enum class Scope {
  block,
  group,  // in every block, but read from the first block of a transform group
  row     // in the row header
};

struct BitRun {
  int first = 0;
  int width = 0;
  auto operator<=>(const BitRun&) const = default;
};

using Cell = std::vector<BitRun>;  // low bits first

struct Entry {
  int cell = 0;
  int column = 0;
};

struct Field {
  std::string name;
  FieldType type = FieldType::uint;
  Scope scope = Scope::block;
  int width = 0;  // bits in a cell
  int bias = 0;
  float i8_step = 0;  // if not 0, i8 mode rounds a table to its multiples
  // The numbers that a quantizer may give it. They are no part of what stored bytes mean.
  float least_written = -INFINITY;
  float most_written = INFINITY;
  int columns = 1;
  Computation computation;
  std::vector<Cell> cells;
  std::vector<Entry> entries;
  int span = 0;  // consecutive weights that share an entry

  // Values by `item`. Empty for wide numbers, which are worked out.
  std::vector<float> values;
  // If the field takes at most 256 values: those values, and the index among them for each item of
  // `values`. `level_of` is empty where the code itself is that index.
  std::vector<float> levels;
  std::vector<std::uint8_t> level_of;

  bool is_computed() const { return !computation.empty(); }
  bool limits_writing() const { return least_written > -INFINITY || most_written < INFINITY; }
  std::size_t item(std::uint32_t bits, int column) const {
    return is_computed() ? compute_code(computation, bits, column) : bits * columns + column;
  }
  float decode(std::uint32_t bits, int column) const;
  bool is_integer() const { return type == FieldType::uint || type == FieldType::sint; }
  bool is_float() const { return type >= FieldType::f16 && type <= FieldType::power_of_two; }
  int level_bits() const;
};

// Fills `values` (unless a table gave them), `levels` and `level_of`.
void tabulate(Field& field);

// The code of a float field whose value is nearest to `value` and finite.
std::uint32_t encode_float(const Field& field, float value);

// Bytes that a buffer needs after its end, since cells are read and written in wide windows.
inline constexpr int kCellSlack = 16;
std::uint32_t read_cell(const std::uint8_t* bytes, const Cell& cell);
void write_cell(std::uint8_t* bytes, const Cell& cell, std::uint32_t code);
// The address of each bit, lowest first.
std::vector<int> cell_bits(const Cell& cell, int byte_offset = 0);

}  // namespace qj
