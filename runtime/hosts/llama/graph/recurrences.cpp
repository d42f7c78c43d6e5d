#include "graph/recurrences.hpp"

namespace quantjit::llama {
namespace {

// The library's reference would serve other shapes, and more slowly than ggml.
void require_quick_shape(std::int64_t width, std::int64_t rows) {
  require(width % 16 == 0 && width <= 512 && rows % 4 == 0, "its state has an unusual shape");
}

// As [state, sequences, kept].
qj_tensor as_states(Builder& to, const Tensor& stored, std::int64_t state, std::int64_t sequences,
                    std::int64_t kept) {
  require(stored.type == kF32Type && stored.size() == state * sequences * kept,
          "its states have another size");
  qj_tensor states = reshaped(to[&stored], {state, sequences, kept, 1});
  if (stored.is_contiguous()) return states;
  require(stored.has_float_rows() &&
              stored.counts == decltype(stored.counts){state, sequences, kept, 1},
          "its states have gaps");
  return to[&stored];
}

void find_first_states(Builder& to, const RecurrenceParts& parts, const Tensor& given,
                       std::int64_t state, std::int64_t sequences, qj_states& states) {
  if (parts.fetch == nullptr) {
    states.before = as_states(to, given, state, sequences, 1);
    return;
  }
  require(parts.fetch->counts == decltype(given.counts){state, sequences, 1, 1},
          "it fetches other states too");
  states.before = to[parts.fetch->sources[0]];
  states.rows = to[parts.fetch->sources[1]];
}

// They follow y in the node's own result, unless they go straight to where they are kept.
qj_tensor last_states(Builder& to, const RecurrenceParts& parts, const Tensor& x,
                      std::int64_t state) {
  const Tensor& op = *parts.op;
  const std::int64_t sequences = x.counts[3];
  const std::int64_t room = (op.size() - x.size()) / (state * sequences);
  require(op.is_contiguous() && room == std::max(op.parameters[0], 1), kUnknownForm);
  if (parts.stores.empty())
    return reshaped(part_of(to[&op], 0, x.size(), 1), {state, sequences, room, 1});
  const std::int64_t kept = parts.stores[0]->size() / (state * sequences);
  require(kept <= x.counts[2], "it keeps states that it does not compute");
  return as_states(to, *parts.stores[0], state, sequences, kept);
}

void add_delta_net(Builder& to, const RecurrenceParts& parts) {
  enum { kQ, kK, kV, kGate, kBeta, kState };
  const auto& sources = parts.op->sources;
  const Tensor& v = *sources[kV];
  const auto [width, heads, tokens, sequences] = v.counts;
  require_quick_shape(width, width);
  require(sources[kK]->counts[0] == width, kUnknownForm);
  qj_delta_rule call = {.y = reshaped(to[parts.op], v.counts),
                        .v = to[&v],
                        .q = to[sources[kQ]],
                        .k = to[sources[kK]],
                        .g = to[sources[kGate]],
                        .beta = to[sources[kBeta]],
                        .heads_alternate = 1};
  find_first_states(to, parts, *sources[kState], width * width * heads, sequences, call.states);
  call.states.after = last_states(to, parts, v, width * width * heads);
  to.graph.add(call);
}

void add_scan(Builder& to, const RecurrenceParts& parts) {
  enum { kStates, kX, kTime, kRates, kB, kC, kRows };
  const auto& sources = parts.op->sources;
  const Tensor& x = *sources[kX];
  const Tensor& stored = *sources[kStates];
  const std::int64_t state = stored.size() / stored.counts[3];
  const bool heads_are_rows = x.counts[0] == 1 && sources[kRates]->counts[0] > 1;
  require_quick_shape(stored.counts[0],
                      heads_are_rows ? x.counts[1] / sources[kB]->counts[1] : x.counts[0]);
  to.graph.add(qj_scan{.y = reshaped(to[parts.op], x.counts),
                       .x = to[&x],
                       .dt = with_axes(to[sources[kTime]], {-1, 0, 1, 2}),
                       .a = to[sources[kRates]],
                       .b = to[sources[kB]],
                       .c = to[sources[kC]],
                       .states = {as_states(to, stored, state, stored.counts[3], 1),
                                  to[sources[kRows]], last_states(to, parts, x, state)}});
}

// One store for each of the last states, at even distances.
qj_tensor kept_windows(Builder& to, const RecurrenceParts& parts, std::int64_t state,
                       std::int64_t sequences) {
  qj_tensor states = as_states(to, *parts.stores[0], state, sequences, 1);
  states.counts[2] = parts.stores.size();
  for (std::ptrdiff_t back = 1; back < std::ssize(parts.stores); ++back) {
    const Tensor& store = *parts.stores[back];
    const std::ptrdiff_t distance = parts.stores[1]->data - parts.stores[0]->data;
    require(distance > 0 && store.data == parts.stores[0]->data + back * distance &&
                store.viewed == parts.stores[0]->viewed &&
                store.counts == parts.stores[0]->counts && store.steps == parts.stores[0]->steps,
            "its states are kept unevenly");
    states.strides[2] = distance;
  }
  return states;
}

void add_convolution(Builder& to, const RecurrenceParts& parts) {
  const Tensor& op = *parts.op;
  const auto [channels, tokens, sequences, one] = op.counts;
  const std::int64_t earlier = op.sources[1]->counts[0] - 1;
  const std::int64_t state = earlier * channels;
  require(earlier >= 1 && earlier <= 3, "it has an unusual number of taps");
  qj_convolution call = {
      .y = to[parts.result], .weights = to[op.sources[1]], .has_silu = parts.has_silu ? 1U : 0U};
  if (parts.bias != nullptr) call.bias = to[parts.bias];
  if (parts.window != nullptr) {
    require(parts.window->sources[1]->counts[0] == tokens, "its window has other parts");
    call.x = to[parts.window->sources[1]];
    find_first_states(to, parts, *parts.window->sources[0], state, sequences, call.states);
  } else {
    const qj_tensor window = to[op.sources[0]];
    call.x = part_of(window, 0, earlier, tokens);
    const qj_tensor first = to.add({.op = QJ_OP_COPY,
                                    .y = to.temporary({earlier, channels, sequences, 1}),
                                    .x = part_of(window, 0, 0, earlier)});
    call.states.before = reshaped(first, {state, sequences, 1, 1});
  }
  call.x = with_axes(call.x, {1, 0, 2, 3});
  call.states.after = parts.stores.empty() ? to.temporary({state, sequences, 1, 1})
                                           : kept_windows(to, parts, state, sequences);
  to.graph.add(call);
}

}  // namespace

std::int64_t states_start(std::string_view name, const Tensor& op) {
  return op.sources[name == "SSM_SCAN" ? 1 : 2]->size();
}

void add_recurrence(Builder& to, const RecurrenceParts& parts) {
  const std::string_view name = to.plugin.host.op_name(*parts.op);
  (name == "SSM_CONV" ? add_convolution : name == "SSM_SCAN" ? add_scan : add_delta_net)(to, parts);
}

}  // namespace quantjit::llama
