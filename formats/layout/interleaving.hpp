// A stored form of a format in which the blocks of several rows are woven together. Kernels never
// read it: the rows are first restored, bit for bit.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/descriptor/format.hpp"

namespace qj {

class Interleaving {
 public:
  Interleaving(std::string name, FormatPtr format, int rows);

  // `woven` has an entry for each cell of the format's `field`, row after row.
  void add(const Field& field, const Field& woven);

  // Turns the bytes of `rows()` rows of `in` weights into row-major ones.
  void restore(const std::uint8_t* woven, std::uint64_t in, std::uint8_t* plain) const;

  const std::string& name() const { return name_; }
  const FormatPtr& format() const { return format_; }
  int rows() const { return rows_; }

 private:
  // The bits of a 32-bit word that all come from equally far away.
  struct Move {
    int word;
    int first_bit;  // of the woven bytes, for bit 0 of that word; at least -31
    std::uint32_t mask;
  };
  struct Recoding {
    Cell from;
    Cell to;
    Computation computation;
  };
  // The blocks, or the headers, of all rows. Restored, each row's part fills whole words.
  struct Part {
    int row_bytes = 0;
    std::vector<Move> moves;
    std::vector<Recoding> recodings;

    int row_words() const { return (row_bytes + 3) / 4; }
  };

  std::string name_;
  FormatPtr format_;
  int rows_;
  Part header_;
  Part block_;
};

}  // namespace qj
