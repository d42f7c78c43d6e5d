#include "formats/quantize/fitting_formats.hpp"
#include "formats/quantize/quantizer.hpp"
#include "formats/reference/sample.hpp"
#include "runtime/api/dispatch_types.hpp"

using namespace qj;

namespace {

struct Layout {
  FormatPtr format;
  Geometry geometry;
  std::uint64_t experts;
};

Layout read_layout(const qj_format* format, const qj_layout* given) {
  const FormatPtr& shared = required(format, "format").format;
  const qj_layout layout = read_struct(given, "layout");
  return {
      shared,
      Geometry(*shared, to_order(enum_value(layout.order)), layout.out, layout.in, layout.stride),
      std::max<std::uint64_t>(layout.experts, 1)};
}

void check_importance(const Layout& layout, std::span<const float> importance) {
  const std::uint64_t in = layout.geometry.in;
  if (!importance.empty() && importance.size() != in && importance.size() != layout.experts * in) {
    fail(Fault::argument, "`importance` has {} values; give one for each of the {} inputs{}",
         importance.size(), in, layout.experts > 1 ? ", or those of every expert" : "");
  }
  for (const float& value : importance) {
    if (std::isfinite(value) && value >= 0) continue;
    fail(Fault::argument, "importance {} is {}; give finite values, none negative",
         &value - importance.data(), value);
  }
}

Weights quantize(const Layout& layout, std::span<const float> values,
                 const qj_quantize_options& options, std::span<std::uint8_t> buffer,
                 const Weights::Filler& filler) {
  const Geometry& geometry = layout.geometry;
  const Quantizer quantizer(geometry);
  const std::span importance =
      required_span(options.importance, options.importance_length, "importance");
  check_importance(layout, importance);
  const std::uint64_t written = std::min(buffer.size(), packed_size(geometry, layout.experts));
  const std::uint64_t per_expert = geometry.rows * geometry.in;
  const std::uint64_t needed = layout.experts * per_expert;
  if (values.size() < needed) {
    fail(Fault::argument, "these weights have {} values, but only {} were given", needed,
         values.size());
  }
  values = values.first(needed);
  if (overlap(buffer.first(written), values) || overlap(buffer.first(written), importance)) {
    fail(Fault::argument, "quantizing cannot work in place; pass a buffer apart from the values");
  }
  try {
    filler(layout.experts, geometry, [&](std::uint64_t expert, Range rows) {
      quantizer.check(values.subspan(expert * per_expert + rows.first * geometry.in,
                                     rows.size() * geometry.in));
    });
  } catch (const Error&) {
    quantizer.check(values);  // names the first bad element, by its place in the whole
    throw;
  }
  return Weights::create(layout.format, geometry, layout.experts, buffer, filler,
                         [&](std::uint64_t expert, Range rows, std::uint8_t* data) {
                           const std::span own =
                               importance.size() > geometry.in
                                   ? importance.subspan(expert * geometry.in, geometry.in)
                                   : importance;
                           quantizer.quantize(values.data() + expert * per_expert, own,
                                              options.favour_large != 0, rows, data);
                         });
}

const Weights& unwrap(const qj_weights* weights) { return required(weights, "weights").weights; }

}  // namespace

qj_status qj_packed_size(const qj_format* format, const qj_layout* layout, uint64_t* size) {
  return guarded([&] {
    const Layout read = read_layout(format, layout);
    required(size, "size") = packed_size(read.geometry, read.experts);
  });
}

qj_status qj_weights_view(const qj_format* format, const qj_layout* layout, const void* data,
                          uint64_t size, qj_weights** weights) {
  return create(weights, [&] {
    const Layout read = read_layout(format, layout);
    Weights view(read.format, read.geometry, read.experts,
                 required_span(static_cast<const std::uint8_t*>(data), size, "data"), nullptr);
    view.require_no_excess(size);
    return view;
  });
}

qj_status qj_weights_random(const qj_format* format, const qj_layout* layout, uint64_t seed,
                            qj_weights** weights) {
  return create(weights, [&] {
    const Layout read = read_layout(format, layout);
    return Weights::create(read.format, read.geometry, read.experts, {}, {},
                           [&](std::uint64_t expert, Range /*all rows*/, std::uint8_t* data) {
                             fill_with_samples(read.geometry, seed + expert, data);
                           });
  });
}

qj_status qj_context_quantize_with(qj_context* context, const qj_format* format,
                                   const qj_layout* layout, const float* values, uint64_t length,
                                   const qj_quantize_options* options, void* buffer, uint64_t size,
                                   qj_weights** weights) {
  return create(weights, [&] {
    const auto given = options != nullptr ? read_struct(options, "options") : qj_quantize_options{};
    const qj_layout shape = read_struct(layout, "layout");
    require_whole_blocks(*required(format, "format").format, shape.out, shape.in);
    return quantize(read_layout(format, layout), required_span(values, length, "values"), given,
                    required_span(static_cast<std::uint8_t*>(buffer), size, "buffer"),
                    filler_of(context));
  });
}

qj_status qj_weights_rows(const qj_weights* weights, uint64_t first, uint64_t count,
                          qj_weights** view) {
  return create(view, [&] { return unwrap(weights).rows(first, count); });
}

qj_status qj_weights_with_input_order(const qj_weights* weights, const uint32_t* inputs,
                                      uint64_t length, qj_weights** view) {
  return create(view, [&] {
    return unwrap(weights).with_input_order(required_span(inputs, length, "inputs"));
  });
}

qj_status qj_weights_expert(const qj_weights* weights, uint64_t expert, qj_weights** view) {
  return create(view, [&] { return unwrap(weights).expert(expert); });
}

qj_status qj_context_prepack(qj_context* context, const qj_weights* weights, qj_order order,
                             void* buffer, uint64_t size, qj_weights** packed) {
  return create(packed, [&] {
    return unwrap(weights).prepack(
        to_order(enum_value(order)),
        required_span(static_cast<std::uint8_t*>(buffer), size, "buffer"), filler_of(context));
  });
}

void qj_weights_destroy(qj_weights* weights) { delete weights; }

qj_status qj_weights_get_info(const qj_weights* weights, qj_weights_info* info) {
  return guarded([&] {
    const Weights& from = unwrap(weights);
    const Matrix& matrix = from.first_matrix();
    write_struct(info,
                 {.format = &weights->format,
                  .order = static_cast<qj_order>(matrix.stored.order),
                  .out = matrix.rows,
                  .in = matrix.stored.in,
                  .experts = from.experts(),
                  .data = matrix.data,
                  .size = from.bytes().size(),
                  .stride = matrix.stored.is_padded() ? matrix.stored.stride : 0,
                  .first_row = matrix.first_row,
                  .stored_out = matrix.stored.rows,
                  .input_order =
                      matrix.input_order != nullptr ? matrix.input_order->inputs.data() : nullptr});
  });
}

qj_status qj_weights_get(const qj_weights* weights, uint64_t o, uint64_t i, float* value) {
  return guarded([&] { required(value, "value") = unwrap(weights).get(o, i); });
}

qj_status qj_weights_dequantize(const qj_weights* weights, float* values, uint64_t length) {
  return guarded([&] { unwrap(weights).dequantize(required_span(values, length, "values")); });
}

qj_status qj_weights_look_up(const qj_weights* weights, const int32_t* rows, uint64_t count,
                             float* values, uint64_t length) {
  return guarded([&] {
    unwrap(weights).look_up(required_span(rows, count, "rows"),
                            required_span(values, length, "values"));
  });
}
