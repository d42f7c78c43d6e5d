// Which positions a query sees, and what is added to their scores. Every kind of mask ends here.
#pragma once

#include "runtime/ops/attention/call.hpp"

namespace qj {

// Makes `seen` reach over `more` too. Either may be empty.
void extend(Range& seen, Range more);

class Visibility {
 public:
  Visibility(const AttentionCall& call, std::int64_t sequence);

  // The positions that lengths, causality and the window leave to any of these tokens.
  Range reach(Range tokens) const;
  // The same for its rows, within its band.
  Range reach_of(const AttentionBlock& block) const;

  struct Sight {
    Range seen;     // from the first position that any row sees to the last; may be empty
    bool is_plain;  // every row sees the whole tile, and nothing is added
  };
  Sight look(const AttentionBlock& block, Range tile) const;

  // Writes a tile of biases for each row, with -infinity for what it does not see.
  void write_biases(std::int64_t cache_head, Range rows, Range tile, float* biases) const;

 private:
  std::int64_t position_of(std::int64_t token) const { return length_ - call_.tokens + token; }
  const std::byte* mask_at(const Query& query, std::int64_t position) const;
  // Of a value of the mask, with the sign at the top.
  std::uint32_t bits_of(const std::byte* value) const;
  bool is_hidden(const std::byte* value) const;
  void look_through_mask(const Query& query, Range open, Sight& sight) const;
  void write_row(const Query& query, Range tile, std::span<float> biases) const;

  const AttentionCall& call_;
  std::int64_t sequence_;
  std::int64_t length_;
  std::uint64_t hidden_;  // as many values of -infinity as fit
};

}  // namespace qj
