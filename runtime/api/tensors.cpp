#include "runtime/api/tensors.hpp"

#include <fmt/ranges.h>

#include "runtime/api/strides.hpp"

namespace qj {

View checked_view(const char* name, const qj_tensor& tensor) {
  const int type = enum_value(tensor.type);
  if (tensor.axes == 0 || tensor.axes > 4 || type < 0 || type > QJ_ELEMENT_BYTE) {
    fail(Fault::argument, "`{}` has {} axes and the type {}; give it 1 to 4, and a qj_element",
         name, tensor.axes, type);
  }
  View view = {reinterpret_cast<std::uintptr_t>(tensor.data), static_cast<Element>(type)};
  const std::uint64_t element = bytes_of(view.type);
  std::uint64_t unpadded = element;
  std::uint64_t size = element;
  std::uint64_t extent = element;
  for (std::uint64_t axis = 0; axis < 4; ++axis) {
    const bool is_given = axis < tensor.axes;
    const auto [count, stride] = axis_of(is_given ? checked_count(name, tensor.counts[axis]) : 1,
                                         is_given ? tensor.strides[axis] : 0, unpadded);
    view.counts[axis] = count;
    view.strides[axis] = count > 1 ? stride : 0;
    unpadded = checked_size(count, stride);
    size = checked_size(size, count);
    extent = checked_size(std::max<std::int64_t>(count - 1, 0), stride, extent);
    if ((view.start | stride) % element != 0)
      fail(Fault::argument, "`{}` has an address or a stride that is no multiple of {}", name,
           element);
  }
  required_span(static_cast<const char*>(tensor.data), size, name);
  return view;
}

View checked_view(const char* name, const qj_tensor& tensor, Element type) {
  const View view = checked_view(name, tensor);
  if (view.type != type)
    fail(Fault::argument, "`{}` must hold {}; copy it to that first", name,
         type == Element::f32 ? "F32" : "I32");
  return view;
}

View repeated(const char* name, View view, const Counts& shape) {
  for (int axis = 0; axis < 4; ++axis) {
    if (view.counts[axis] == shape[axis] || view.counts[axis] == 1) continue;
    fail(Fault::argument,
         "`{}` has the shape [{}], but this step takes [{}], or 1 for any of those", name,
         fmt::join(view.counts, ", "), fmt::join(shape, ", "));
  }
  view.counts = shape;
  return view;
}

View as_result(const char* name, const View& view) {
  std::array axes = {0, 1, 2, 3};
  std::ranges::sort(axes, {}, [&](int axis) { return view.strides[axis]; });
  std::int64_t extent = bytes_of(view.type);
  for (const int axis : axes) {
    if (view.counts[axis] > 1 && view.strides[axis] < extent && view.size() != 0)
      fail(Fault::argument, "`{}` overlaps itself; give it longer strides, which count bytes",
           name);
    extent += (view.counts[axis] - 1) * view.strides[axis];
  }
  return view;
}

}  // namespace qj
