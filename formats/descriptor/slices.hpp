// Expands the bit slices of a descriptor, and checks that every bit has exactly one owner.
#pragma once

#include <string>
#include <vector>

#include "formats/descriptor/field.hpp"
#include "formats/toml/toml_reader.hpp"

namespace qj {

// A block or a row header.
class Region {
 public:
  Region(std::string name, int bytes)
      : name_(std::move(name)), owners_(8 * static_cast<std::size_t>(bytes)) {}

  enum class Sharing { whole_cells, any_runs };
  // Sets the width, cells and entries of `field`.
  void assign(const TomlValue& slices, Field& field, Sharing sharing = Sharing::whole_cells);
  void reserve(const TomlValue& slice);
  void require_all_owned(const TomlValue& size_key) const;

 private:
  struct Piece {
    BitRun run;
    int column;
  };

  std::vector<Piece> expand(const TomlValue& slice) const;
  void claim(const TomlValue& where, BitRun run, const std::string& owner);

  std::string name_;
  std::vector<std::string> owners_;
};

}  // namespace qj
