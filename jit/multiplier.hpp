// Emits the products of one group of weights with a tile of activation rows. It does not know
// whether its operands are being decoded or were expanded into a buffer before.
#pragma once

#include <functional>
#include <vector>

#include "jit/dot_plan.hpp"
#include "jit/operand_decoder.hpp"

namespace qj {

using Values = std::vector<Value>;

class OperandSource {
 public:
  virtual ~OperandSource() = default;
  // One value for each vector of rows. Requests come in the same order for every tile.
  virtual Values next(Operand operand, int weight) = 0;
  // Whether the operands of all stretches lie alike, so that a loop can walk them.
  virtual bool can_loop() const { return false; }
  // Emits the step of its pointer past the operands taken so far.
  virtual void advance() {}
};

class Multiplier {
 public:
  // It adds to Pointer::sums, which holds for each strip `rows` rows of 16 floats. Without rows it
  // only requests the operands.
  Multiplier(Builder& builder, const Format& format, const DotPlan& plan, OperandSource& source,
             int vectors, int rows);

  void multiply_group(int first_weight);
  // Emits the steps of the activations and the source past what was multiplied so far.
  void advance();

 private:
  // Calls visit(index, row, vector) for every output of the tile.
  template <class Visit>
  void for_outputs(Visit visit) const;
  Values no_values() const { return Values(static_cast<std::size_t>(rows_) * vectors_, kNoValue); }
  Value activation(int row, int row_bytes, int offset);
  Address sum_address(int row, int vector) const;

  void multiply_exact(int first_weight);
  void multiply_integers(int first_weight);
  Values segment_dots(int first_weight);
  void add_runs(int stretch_start, int first_weight, int count, Values& dots);
  Values offset_sums(int first_weight);

  Builder& builder_;
  const Format& format_;
  const DotPlan& plan_;
  OperandSource& source_;
  int vectors_;
  int rows_;
  int cursor_ = 0;  // bytes from Pointer::activations to the current stretch or tail
};

}  // namespace qj
