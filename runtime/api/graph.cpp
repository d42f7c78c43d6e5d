#include "formats/quantize/quantizer.hpp"
#include "runtime/api/dispatch_types.hpp"
#include "runtime/api/tensors.hpp"
#include "runtime/ops/graph/row_steps.hpp"

using namespace qj;

namespace {

Counts with_rows_of(std::int64_t length, Counts shape) {
  shape[0] = length;
  return shape;
}

// An operand with as many rows as y, of its own length.
View rows_for(const char* name, const qj_tensor& tensor, const View& y) {
  const View view = checked_view(name, tensor, Element::f32);
  return repeated(name, view, with_rows_of(view.counts[0], y.counts));
}

// With one number in a row, for each row of `picked`.
View numbers_for(const qj_tensor& tensor, const View& picked) {
  const View z = checked_view("z", tensor);
  if ((z.type != Element::i32 && z.type != Element::i64) || z.counts[3] != 1)
    fail(Fault::argument, "`z` must hold row numbers in I32 or I64, along up to three axes");
  return repeated("z",
                  {z.start,
                   z.type,
                   {1, z.counts[0], z.counts[1], z.counts[2]},
                   {0, z.strides[0], z.strides[1], z.strides[2]}},
                  with_rows_of(1, picked.counts));
}

void add_any_gather(Graph& graph, const qj_step& step, const View& y) {
  const View numbers = numbers_for(step.z, y);
  if (step.weights == nullptr) {
    const View table = checked_view("x", step.x);
    return add_gather(
        graph, y, repeated("x", table, {y.counts[0], table.counts[1], y.counts[2], y.counts[3]}),
        numbers);
  }
  const Weights& table = step.weights->weights;
  if (y.type != Element::f32 || y.counts[0] != table.first_matrix().stored.in ||
      (table.experts() != 1 && table.experts() != y.counts[2] * y.counts[3])) {
    fail(Fault::argument, "`y` must have rows of {} floats, for each of the weights' {} experts",
         table.first_matrix().stored.in, table.experts());
  }
  add_look_up(graph, y, table, numbers);
}

Encode encoder_for(const qj_step& step, const View& y, const View& x) {
  if ((step.format != nullptr) + (step.encode != nullptr) != (y.type == Element::byte ? 1 : 0))
    fail(Fault::argument,
         "SCATTER into BYTE rows takes `format` or `encode`, and into others neither");
  if (y.type != Element::byte) return nullptr;
  if (x.type != Element::f32 || !y.is_dense(1))
    fail(Fault::argument, "SCATTER encodes F32 into dense rows");
  if (step.encode != nullptr) {
    return [encode = step.encode](std::span<const float> values, std::uint8_t* row) {
      encode(values.data(), row, std::ssize(values));
    };
  }
  const Geometry geometry(*step.format->format, Order::row_major, 1, x.counts[0]);
  if (geometry.size != y.counts[0])
    fail(Fault::argument, "a row of `y` has {} bytes, but its format needs {}", y.counts[0],
         geometry.size);
  return [format = step.format->format, quantizer = Quantizer(geometry)](
             std::span<const float> values, std::uint8_t* row) {
    quantizer.check(values);
    quantizer.store(values, [row](std::int64_t) { return row; });
  };
}

void add_any_scatter(Graph& graph, const qj_step& step, const View& y) {
  View x = checked_view("x", step.x);
  if (x.size() == 0 || y.counts[0] * y.counts[2] * y.counts[3] == 0) return;
  x = repeated(
      "x", x,
      {y.type == Element::byte ? x.counts[0] : y.counts[0], x.counts[1], y.counts[2], y.counts[3]});
  add_scatter(graph, y, x, numbers_for(step.z, x), encoder_for(step, y, x));
}

void add_on_floats(Graph& graph, int op, const qj_step& step, const View& y) {
  const auto like_y = [&](const char* name, const qj_tensor& tensor) {
    return repeated(name, checked_view(name, tensor, Element::f32), y.counts);
  };
  const float a = step.a == 0 && (op == QJ_OP_SILU || op == QJ_OP_SOFTMAX) ? 1 : step.a;
  if (op <= QJ_OP_DIVIDE) {
    like_y("x", step.x);
    like_y("z", step.z);
    add_arithmetic(graph, static_cast<Arithmetic>(op - QJ_OP_ADD), y, rows_for("x", step.x, y),
                   rows_for("z", step.z, y));
  } else if (op <= QJ_OP_COS) {
    add_function(graph, {static_cast<Function::Kind>(op - QJ_OP_AFFINE), a, step.b}, y,
                 like_y("x", step.x));
  } else if (op <= QJ_OP_SOFTMAX) {
    add_normalization(graph, static_cast<Normalization>(op - QJ_OP_RMS_NORM), a, y,
                      like_y("x", step.x));
  } else if (op == QJ_OP_SUM) {
    if (y.counts[0] != 1)
      fail(Fault::argument, "a row of `y` has {} values, but a sum is one", y.counts[0]);
    add_sum(graph, y, rows_for("x", step.x, y));
  } else {
    const View cosines = rows_for("z", step.z, y);
    const View sines = rows_for("w", step.w, y);
    if (cosines.counts != sines.counts || 2 * cosines.counts[0] > y.counts[0])
      fail(Fault::argument, "`z` and `w` must have rows of one length, at most half of y's");
    add_rotation(graph, op == QJ_OP_ROPE_HALVES, y, like_y("x", step.x), cosines, sines);
  }
}

void add_step(Graph& graph, const qj_step& step) {
  const int op = enum_value(step.op);
  if (op < QJ_OP_COPY || op > QJ_OP_SCATTER) fail(Fault::argument, "`op` is {}; use a qj_op", op);
  const View y = as_result("y", checked_view("y", step.y));
  if (op == QJ_OP_SCATTER) return add_any_scatter(graph, step, y);
  if (y.size() == 0) return;
  if (op == QJ_OP_COPY)
    return add_copy(graph, y, repeated("x", checked_view("x", step.x), y.counts));
  if (op == QJ_OP_GATHER) return add_any_gather(graph, step, y);
  checked_view("y", step.y, op == QJ_OP_TOP_K ? Element::i32 : Element::f32);
  if (op != QJ_OP_TOP_K) return add_on_floats(graph, op, step, y);
  const View x = rows_for("x", step.x, y);
  if (y.counts[0] > x.counts[0])
    fail(Fault::argument, "TOP_K cannot choose {} of {} values", y.counts[0], x.counts[0]);
  add_top_k(graph, y, x);
}

}  // namespace

qj_status qj_graph_create(qj_context* context, qj_graph** graph) {
  return create(graph, [&] { return qj_graph(required(context, "context")); });
}

void qj_graph_destroy(qj_graph* graph) { delete graph; }

qj_status qj_graph_temporary(qj_graph* graph, uint64_t size, void** address) {
  return guarded([&] {
    const std::uintptr_t made_up = required(graph, "graph").temporary(size);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    required(address, "address") = reinterpret_cast<void*>(made_up);
  });
}

qj_status qj_graph_add(qj_graph* graph, const qj_step* step) {
  return guarded([&] { add_step(required(graph, "graph"), read_struct(step, "step")); });
}

qj_status qj_graph_finish(qj_graph* graph, qj_graph_info* info) {
  return guarded([&] {
    required(graph, "graph").finish();
    if (info != nullptr)
      write_struct(info,
                   {.stages = graph->stages().size(), .workspace_size = graph->workspace_size()});
  });
}

qj_status qj_graph_run(const qj_graph* graph) {
  return guarded([&] { required(graph, "graph").run(); });
}

qj_status qj_graph_compute(const qj_graph* graph, void* workspace, uint64_t size, uint64_t stage,
                           uint64_t ith, uint64_t nth) {
  return guarded([&] {
    required(graph, "graph")
        .compute(required_span(static_cast<std::uint8_t*>(workspace), size, "workspace"), stage,
                 {ith, checked_threads(nth)});
  });
}

const char* qj_graph_stage_name(const qj_graph* graph, uint64_t stage) {
  if (graph == nullptr || stage >= graph->stages().size()) return nullptr;
  return graph->stages()[stage][0].steps[0]->name;
}
