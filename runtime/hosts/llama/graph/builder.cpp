#include "graph/builder.hpp"

namespace quantjit::llama {
namespace {

qj_element element_of(int type) {
  switch (type) {
    case kF32Type: return QJ_ELEMENT_F32;
    case kF16Type: return QJ_ELEMENT_F16;
    case kBf16Type: return QJ_ELEMENT_BF16;
    case kI32Type: return QJ_ELEMENT_I32;
    case kI64Type: return QJ_ELEMENT_I64;
    default: throw std::runtime_error("an operand is quantized");
  }
}

}  // namespace

std::byte* Builder::start_of(const Tensor& tensor) {
  if (!flow.is_temporary(tensor)) return tensor.data;
  const Tensor& stored = tensor.stored();
  std::byte*& start = temporaries_[&stored];
  if (start == nullptr) start = graph.temporary<std::byte>(plugin.host.bytes_of(stored)).data();
  return start + (tensor.data - stored.data);
}

qj_tensor Builder::operator[](const Tensor* tensor) {
  qj_tensor result = {start_of(*tensor), 4, {}, element_of(tensor->type), {}};
  for (int axis = 0; axis < 4; ++axis) {
    require(tensor->steps[axis] != 0 || tensor->counts[axis] == 1,
            "an operand has a stride of zero");
    result.counts[axis] = tensor->counts[axis];
    result.strides[axis] = tensor->steps[axis];
  }
  return result;
}

qj_tensor Builder::temporary(const std::array<std::int64_t, 4>& counts, qj_element type) {
  const std::span values = graph.temporary(counts[0] * counts[1] * counts[2] * counts[3]);
  return reshaped({.data = values.data(), .type = type, .strides = {sizeof(float)}}, counts);
}

qj_tensor part_of(qj_tensor tensor, int axis, std::int64_t first, std::int64_t count) {
  tensor.data = static_cast<const std::byte*>(tensor.data) + first * tensor.strides[axis];
  tensor.counts[axis] = count;
  return tensor;
}

qj_tensor with_axes(const qj_tensor& tensor, const std::array<int, 4>& axes) {
  qj_tensor result = tensor;
  for (int axis = 0; axis < 4; ++axis) {
    result.counts[axis] = axes[axis] >= 0 ? tensor.counts[axes[axis]] : 1;
    result.strides[axis] = axes[axis] >= 0 ? tensor.strides[axes[axis]] : 0;
  }
  return result;
}

qj_tensor reshaped(const qj_tensor& tensor, const std::array<std::int64_t, 4>& counts) {
  qj_tensor result = {tensor.data, 4, {}, tensor.type, {tensor.strides[0]}};
  std::ranges::copy(counts, result.counts);
  for (int axis = 1; axis < 4; ++axis)
    result.strides[axis] = result.strides[axis - 1] * counts[axis - 1];
  return result;
}

}  // namespace quantjit::llama
