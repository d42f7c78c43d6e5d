#include "runtime/api/boundary.hpp"
#include "runtime/api/numbered.hpp"
#include "runtime/files/gguf/model.hpp"

using namespace qj;

struct qj_gguf : GgufModel {
  using GgufModel::GgufModel;
};

qj_status qj_gguf_open(const char* path, const qj_gguf_options* options, qj_gguf** file) {
  return create(file, [&] {
    const auto read = options != nullptr ? read_struct(options, "options") : qj_gguf_options{};
    TypeChoices choices;
    for (const auto& [id, format] : required_span(read.types, read.type_count, "types")) {
      if (!choices.emplace(id, required(format, "format").format).second) {
        fail(Fault::argument, "GGUF type {} is given two formats; choose one", id);
      }
    }
    return qj_gguf(&required(path, "path"), choices);
  });
}

void qj_gguf_destroy(qj_gguf* file) { delete file; }

const char* qj_gguf_part_path(const qj_gguf* file, uint64_t part) {
  return file != nullptr && part < file->part_paths().size() ? file->part_paths()[part].c_str()
                                                             : nullptr;
}

uint64_t qj_gguf_tensor_count(const qj_gguf* file) {
  return file != nullptr ? file->tensors().size() : 0;
}

qj_status qj_gguf_get_tensor_info(const qj_gguf* file, uint64_t index, qj_tensor_info* info) {
  return guarded([&] {
    const auto& [record, stored, problem] =
        numbered(required(file, "file").tensors(), index, "tensor");
    const bool is_usable = stored && problem.empty();
    write_struct(info, {.name = record.name.c_str(),
                        .gguf_type = record.type,
                        .dimensions = record.dimensions,
                        .out = record.out,
                        .in = record.in,
                        .experts = record.experts,
                        .format = is_usable ? stored->format()->name.c_str() : nullptr,
                        .problem = is_usable ? nullptr : problem.c_str()});
  });
}

qj_status qj_gguf_weights(const qj_gguf* file, const char* name, qj_weights** weights) {
  return create(weights, [&] { return required(file, "file").weights(&required(name, "name")); });
}
