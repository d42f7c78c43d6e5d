// Emits the decoding of single fields, for one vector of rows and one unit.
#pragma once

#include <array>
#include <map>

#include "jit/lower/bit_source.hpp"

namespace qj {

class FieldDecoder {
 public:
  FieldDecoder(Builder& builder, const Format& format, Order order, int first_row);

  // The level indices, a byte each, of the entries for weight, weight + step, ...
  // Each starts at bit `shift` of its byte.
  Value level_quad(const Field& field, int weight, int step, int shift = 0);
  // A vector that holds the level index for `weight`, and the byte where it does.
  std::pair<Value, int> level_byte(const Field& field, int weight);
  Value value(const Field& field, int weight);
  // A code that is its own level index, with anything above it.
  Value low_bits(const Field& field, int weight);
  // The stored codes of `weight` and the next, of 16 bits each.
  Value code_pair(const Field& field, int weight);

 private:
  using Places = std::array<EntryPlace, kQuad>;

  void wire(const Field& field, const EntryPlace& place, int to, std::vector<Wire>& wires);
  Value code(const Field& field, const EntryPlace& place);
  Value code_quad(const Field& field, const Places& places, int shift);
  Value base3_quad(const Field& field, const Places& places);
  Value high_bytes(const Field& field, const EntryPlace& low, const EntryPlace& high);
  Value mixed_base3_quad(const Field& field, const Places& places);
  std::pair<std::vector<EntryPlace>, int> neighbours(const Field& field, int weight,
                                                     int count) const;
  std::pair<Value, int> neighbouring_codes(const Field& field, int weight, int count,
                                           int first_bit = 0);
  Value parity_quad(const Field& field, int weight, const Places& places, int shift);
  Value gather_row(const Field& field, int weight, const Address& table);
  LaneBit gathered_level(const Field& field, int weight);
  LaneBit permuted_level(const Field& field, int weight);
  LaneBit byte_permuted_level(const Field& field, int weight);
  Value shuffled_quad(const Field& field, int weight, int step, int shift);
  Value table_quad(const Field& field, int weight, int step, int shift);
  Value level_value(const Field& field, int weight);

  Builder& builder_;
  const Format& format_;
  BitSource unit_;
  BitSource header_;
  std::map<std::tuple<const Field*, int, int, int>, Value> quads_;
  std::map<std::tuple<const Cell*, int, int>, Value> rows_;
  std::map<std::tuple<const Cell*, int, int>, LaneBit> permuted_bytes_;
  std::map<std::pair<const Field*, int>, Address> packed_levels_;
  std::map<const Field*, Address> value_tables_;
};

}  // namespace qj
