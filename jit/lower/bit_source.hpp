// Brings the stored bits of a vector of rows into lanes. Block orders differ only here.
#pragma once

#include <span>
#include <vector>

#include "formats/layout/matrix.hpp"
#include "jit/ir/builder.hpp"

namespace qj {

// Bit `bit` of every lane of `word`, whose bits from `width` up are zero.
struct LaneBit {
  Value word = kNoValue;
  int bit = 0;
  int width = 32;
};

class BitSource {
 public:
  // For the units or the headers of rows [first_row, first_row + lanes) of a strip.
  BitSource(Builder& builder, const Format& format, Order order, bool header, int first_row);

  LaneBit operator[](int bit);

 private:
  LaneBit locate_byte(int byte);
  Value transposed_word(const Address& window, int word);

  Builder& builder_;
  const PanelLayout* panel_ = nullptr;
  Pointer base_;
  int first_row_;
  // In place: rows are made of runs of adjacent bytes, which are never read past.
  int run_bytes_ = 0;
  int window_phase_ = 0;
  Address row_step_;
  std::vector<LaneBit> known_;  // by column or by byte
};

struct Wire {
  LaneBit from;
  int to = 0;
};

// A vector with each wired bit in its place, and zero elsewhere.
Value route_bits(Builder& builder, std::span<const Wire> wires);

}  // namespace qj
