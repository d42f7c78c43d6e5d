// Emits the products of weights with a tile of activation rows. It does not know
// whether its operands are being decoded or were expanded into a buffer before.
#pragma once

#include <functional>
#include <vector>

#include "jit/lower/dot_plan.hpp"
#include "jit/lower/operand_decoder.hpp"

namespace qj {

using Values = std::vector<Value>;

// The sums of floats that it takes to keep the multiply-add units busy.
inline constexpr int kChains = 4;

class OperandSource {
 public:
  virtual ~OperandSource() = default;
  // One value for each vector of rows. Requests come in the same order for every tile.
  virtual Values next(Operand operand, int weight) = 0;
};

class Multiplier {
 public:
  // It adds to Pointer::sums, which holds for each strip `rows` rows of 16 floats. Without rows it
  // only requests the operands. A `trip` is the weights that an inner loop takes at once.
  Multiplier(Builder& builder, const Format& format, const DotPlan& plan, OperandSource& source,
             int vectors, int rows, int trip);

  // Whole groups and trips.
  void multiply(int weights);
  // Around a loop that adds to the same sums, these keep in totals what the registers have room
  // for.
  void hold_sums();
  void store_held_sums();

 private:
  // In totals: the floats for Pointer::sums, or the integers of a segment that takes several trips.
  enum class Held { none, sums, dots };
  struct Rows {
    int first;
    int last;  // one past
  };
  // Its operands are requested on first use.
  struct Run {
    int first_weight;
    int within_stretch;
    std::vector<Values> codes;
    Values sub_scales;
  };

  // Calls visit(index, row, vector) for every output of those rows, or of the tile.
  template <class Visit>
  void for_outputs(Rows rows, Visit visit) const;
  template <class Visit>
  void for_outputs(Visit visit) const {
    for_outputs({0, rows_}, visit);
  }
  Values no_values() const { return Values(static_cast<std::size_t>(rows_) * vectors_, kNoValue); }
  Value activation(int row, int row_bytes, int offset);
  Address sum_address(int row, int vector) const;
  int sum_total(int row, int vector) const { return row / plan_.digits * vectors_ + vector; }
  void for_held_sums(const std::function<void(int total, const Address&)>& visit) const;

  void multiply_exact(int first_weight);
  void multiply_bfloats(int first_weight);
  void multiply_integers(int first_weight);
  Values segment_dots(int first_weight);
  void add_stretches(int first_weight, int count, Values& dots);
  void add_runs(int stretch_start, int first_weight, int count, Values& dots);
  void add_run(Run& run, int plane, Rows rows, Values& dots);
  void add_words(int stretch_start, int first_weight, int count, Values& dots);
  void add_dot(Values& dots, int i, Value dot);
  Values offset_sums(int first_weight);

  Builder& builder_;
  const Format& format_;
  const DotPlan& plan_;
  OperandSource& source_;
  int vectors_;
  int rows_;  // each digit counts as one
  int trip_;
  Held held_ = Held::none;
  int cursor_ = 0;  // bytes from Pointer::activations to the current stretch or tail
};

}  // namespace qj
