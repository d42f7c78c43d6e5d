#include <cmath>

#include "formats/arithmetic.hpp"
#include "runtime/api/tensors.hpp"
#include "runtime/ops/graph/recurrent_steps.hpp"

using namespace qj;

namespace {

// Builds a RecurrentCall, one tensor after another.
class CheckedRecurrence : public RecurrentCall {
 public:
  CheckedRecurrence(Kind kind, const View& y, const View& x, std::int64_t width,
                    const qj_states& states)
      : RecurrentCall{kind, width} {
    const auto [channels, heads, tokens, sequences] = y.counts;
    arrays[kY] = as_result("y", y);
    arrays[kX] = repeated("x", x, y.counts);
    const auto state = static_cast<std::int64_t>(checked_size(channels * heads, width));
    const View& after = arrays[kAfter] = as_result("after", floats("after", states.after));
    const View& before = arrays[kBefore] = floats("before", states.before);
    const bool has_rows = states.rows.axes != 0;
    if (has_rows)
      arrays[kRows] =
          repeated("rows", checked_view("rows", states.rows, Element::i32), {sequences, 1, 1, 1});
    if (width == 0 ||
        after.counts != Counts{state, sequences, std::max<std::int64_t>(after.counts[2], 1), 1} ||
        before.counts != Counts{state, has_rows ? before.counts[1] : sequences, 1, 1}) {
      fail(Fault::argument,
           "`before` and `after` must have a state of {} floats for each of {} sequences", state,
           sequences);
    }
  }

  static View floats(const char* name, const qj_tensor& tensor) {
    return checked_view(name, tensor, Element::f32);
  }

  // Rows of the state's width, for a divisor of the heads.
  void read_shared(Array array, const char* name, const qj_tensor& tensor) {
    const View view = floats(name, tensor);
    const Counts& y = arrays[kY].counts;
    if (view.counts[1] == 0 || y[1] % view.counts[1] != 0)
      fail(Fault::argument, "`{}` has {} heads; give it a divisor of y's {}", name, view.counts[1],
           y[1]);
    arrays[array] = repeated(name, view, {width, view.counts[1], y[2], y[3]});
  }

  // For each head, one value; or if it `may_be_wide`, one for each column.
  void read_by_head(Array array, const char* name, const qj_tensor& tensor, bool may_be_wide) {
    const View view = floats(name, tensor);
    Counts shape = arrays[kY].counts;
    shape[0] = may_be_wide && view.counts[0] != 1 ? width : 1;
    if (array == kWeights) shape[2] = shape[3] = 1;
    arrays[array] = repeated(name, view, shape);
  }
};

// [channels, tokens, sequences], with an axis for one head.
View as_one_head(const char* name, const qj_tensor& tensor) {
  const View view = CheckedRecurrence::floats(name, tensor);
  if (view.counts[3] != 1)
    fail(Fault::argument, "`{}` must have the shape [channels, tokens, sequences]", name);
  return {view.start,
          view.type,
          {view.counts[0], 1, view.counts[1], view.counts[2]},
          {view.strides[0], 0, view.strides[1], view.strides[2]}};
}

}  // namespace

qj_status qj_graph_add_delta_rule(qj_graph* graph, const qj_delta_rule* call) {
  return guarded([&] {
    const qj_delta_rule from = read_struct(call, "call");
    const auto floats = CheckedRecurrence::floats;
    CheckedRecurrence checked(RecurrentCall::delta_rule, floats("y", from.y), floats("v", from.v),
                              floats("k", from.k).counts[0], from.states);
    checked.read_shared(RecurrentCall::kKeys, "k", from.k);
    checked.read_shared(RecurrentCall::kQueries, "q", from.q);
    checked.read_by_head(RecurrentCall::kGates, "g", from.g, true);
    checked.read_by_head(RecurrentCall::kStrengths, "beta", from.beta, false);
    checked.scale = from.scale != 0 ? from.scale : static_cast<float>(1 / std::sqrt(checked.width));
    checked.heads_alternate = from.heads_alternate != 0;
    add_recurrence(required(graph, "graph"), checked);
  });
}

qj_status qj_graph_add_scan(qj_graph* graph, const qj_scan* call) {
  return guarded([&] {
    const qj_scan from = read_struct(call, "call");
    const auto floats = CheckedRecurrence::floats;
    CheckedRecurrence checked(RecurrentCall::scan, floats("y", from.y), floats("x", from.x),
                              floats("b", from.b).counts[0], from.states);
    checked.read_shared(RecurrentCall::kKeys, "b", from.b);
    checked.read_shared(RecurrentCall::kQueries, "c", from.c);
    if (checked.arrays[RecurrentCall::kKeys].counts !=
        checked.arrays[RecurrentCall::kQueries].counts)
      fail(Fault::argument, "`b` and `c` have different numbers of groups; give them one shape");
    checked.read_by_head(RecurrentCall::kGates, "dt", from.dt, false);
    checked.read_by_head(RecurrentCall::kWeights, "a", from.a, true);
    add_recurrence(required(graph, "graph"), checked);
  });
}

qj_status qj_graph_add_convolution(qj_graph* graph, const qj_convolution* call) {
  return guarded([&] {
    const qj_convolution from = read_struct(call, "call");
    const View weights = CheckedRecurrence::floats("weights", from.weights);
    const View y = as_one_head("y", from.y);
    if (weights.counts[0] < 2)
      fail(Fault::argument, "`weights` has {} taps; give at least 2", weights.counts[0]);
    CheckedRecurrence checked(RecurrentCall::convolution, y, as_one_head("x", from.x),
                              weights.counts[0] - 1, from.states);
    checked.arrays[RecurrentCall::kWeights] =
        repeated("weights", weights, {weights.counts[0], y.counts[0], 1, 1});
    if (from.bias.axes != 0) {
      checked.arrays[RecurrentCall::kBias] =
          repeated("bias", CheckedRecurrence::floats("bias", from.bias), {y.counts[0], 1, 1, 1});
    }
    checked.has_silu = from.has_silu != 0;
    add_recurrence(required(graph, "graph"), checked);
  });
}
