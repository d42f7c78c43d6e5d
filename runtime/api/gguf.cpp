#include "runtime/api/gguf.hpp"

#include "runtime/api/boundary.hpp"
#include "runtime/api/numbered.hpp"

using namespace qj;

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
    const auto& [record, stored, interleaving, problem] =
        numbered(required(file, "file").tensors(), index, "tensor");
    const bool is_usable = stored && problem.empty();
    write_struct(info,
                 {.name = record.name.c_str(),
                  .gguf_type = record.type,
                  .dimensions = record.dimensions,
                  .out = record.out,
                  .in = record.in,
                  .experts = record.experts,
                  .format = is_usable ? stored->format()->name.c_str() : nullptr,
                  .problem = is_usable ? nullptr : problem.c_str(),
                  .sizes = record.sizes.size() == record.dimensions ? record.sizes.data() : nullptr,
                  .data = record.room.data(),
                  .size = stored ? stored->bytes().size() : record.room.size()});
  });
}

qj_status qj_gguf_weights(const qj_gguf* file, const char* name, qj_weights** weights) {
  return create(weights, [&] { return required(file, "file").weights(&required(name, "name")); });
}

qj_status qj_gguf_format(const qj_gguf* file, const char* name, qj_format** format) {
  return create(format,
                [&] { return qj_format{required(file, "file").format(&required(name, "name"))}; });
}

uint64_t qj_gguf_key_count(const qj_gguf* file) {
  return file != nullptr ? file->metadata().keys().size() : 0;
}

qj_status qj_gguf_get_key_info(const qj_gguf* file, uint64_t index, qj_key_info* info) {
  return guarded([&] {
    const GgufKey& key = numbered(required(file, "file").metadata().keys(), index, "key");
    write_struct(info, {.name = key.name.c_str(),
                        .type = static_cast<qj_value_type>(key.type),
                        .is_list = key.is_list ? 1U : 0U,
                        .count = key.count,
                        .data = key.items.data(),
                        .size = key.items.size()});
  });
}

qj_status qj_gguf_get_value(const qj_gguf* file, const char* key, uint64_t item, qj_value* value) {
  return guarded([&] {
    const GgufMetadata& metadata = required(file, "file").metadata();
    const GgufKey* found = metadata.find(&required(key, "key"));
    if (found == nullptr)
      fail(Fault::not_found, "'{}' has no metadata key '{}'", file->part_paths()[0], key);
    const auto [integer, number, text] = metadata.value(*found, item);
    write_struct(value, {.type = static_cast<qj_value_type>(found->type),
                         .integer = integer,
                         .number = number,
                         .text = text.data(),
                         .text_size = text.size()});
  });
}
