#include "runtime/api/dispatch_types.hpp"
#include "runtime/api/numbered.hpp"
#include "runtime/files/checkpoint/checkpoint.hpp"

using namespace qj;

struct qj_checkpoint : Checkpoint {
  using Checkpoint::Checkpoint;
};

qj_status qj_checkpoint_open(const char* path, qj_checkpoint** checkpoint) {
  return create(checkpoint, [&] { return qj_checkpoint(&required(path, "path")); });
}

void qj_checkpoint_destroy(qj_checkpoint* checkpoint) { delete checkpoint; }

const char* qj_checkpoint_path(const qj_checkpoint* checkpoint, uint64_t index) {
  return checkpoint != nullptr && index < checkpoint->paths().size()
             ? checkpoint->paths()[index].c_str()
             : nullptr;
}

uint64_t qj_checkpoint_tensor_count(const qj_checkpoint* checkpoint) {
  return checkpoint != nullptr ? checkpoint->tensors().size() : 0;
}

qj_status qj_checkpoint_get_tensor_info(const qj_checkpoint* checkpoint, uint64_t index,
                                        qj_tensor_info* info) {
  return guarded([&] {
    const CheckpointTensor& tensor =
        numbered(required(checkpoint, "checkpoint").tensors(), index, "tensor");
    const std::span bytes =
        tensor.array != nullptr ? tensor.array->bytes : std::span<const std::uint8_t>();
    write_struct(info, {.name = tensor.name.c_str(),
                        .gguf_type = -1,
                        .dimensions = tensor.sizes.size(),
                        .out = tensor.out(),
                        .in = tensor.in(),
                        .experts = tensor.experts(),
                        .format = tensor.format ? tensor.format->name.c_str() : nullptr,
                        .problem = tensor.format ? nullptr : tensor.problem.c_str(),
                        .sizes = tensor.sizes.data(),
                        .data = bytes.data(),
                        .size = bytes.size()});
  });
}

qj_status qj_checkpoint_weights(const qj_checkpoint* checkpoint, const char* name, qj_order order,
                                qj_context* context, qj_weights** weights) {
  return create(weights, [&] {
    return required(checkpoint, "checkpoint")
        .weights(&required(name, "name"), to_order(enum_value(order)), filler_of(context));
  });
}
