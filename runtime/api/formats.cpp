#include "formats/descriptor/catalog.hpp"
#include "formats/descriptor/descriptor.hpp"
#include "runtime/api/boundary.hpp"

using namespace qj;

qj_status qj_format_names(char** names) {
  return create_string(names, [] {
    std::string lines;
    for (const std::string& name : format_names()) lines += name + '\n';
    return lines;
  });
}

qj_status qj_format_find(const char* name, qj_format** format) {
  return create(format, [&] { return qj_format{find_format(&required(name, "name"))}; });
}

qj_status qj_format_find_gguf_type(int64_t gguf_type, qj_format** format) {
  return create(format, [&] {
    const FormatPtr found = gguf_type >= 0 ? builtin_with_gguf_type(gguf_type) : nullptr;
    if (found == nullptr) {
      fail(Fault::not_found, "no built-in format has the GGUF type {}; load its descriptor",
           gguf_type);
    }
    return qj_format{found};
  });
}

qj_status qj_format_load(const char* path, qj_format** format) {
  return create(format, [&] { return qj_format{load_format(&required(path, "path"))}; });
}

qj_status qj_format_parse(const char* descriptor, uint64_t size, qj_format** format) {
  return create(format, [&] {
    return qj_format{parse_descriptor({&required(descriptor, "descriptor"), size}, "descriptor")};
  });
}

void qj_format_destroy(qj_format* format) { delete format; }

qj_status qj_format_get_info(const qj_format* format, qj_format_info* info) {
  return guarded([&] {
    const Format& from = *required(format, "format").format;
    qj_format_info result{};
    result.name = from.name.c_str();
    result.descriptor = from.descriptor.c_str();
    result.gguf_type = from.gguf_type;
    result.block_weights = from.block_weights;
    result.block_bytes = from.block_bytes;
    result.row_header_bytes = from.header_bytes;
    result.in_multiple = from.in_multiple;
    result.rotation = from.transform.stages.empty() ? 0 : from.transform.group();
    result.i8_group = from.integer_form ? from.integer_form->group : 0;
    result.fingerprint = from.content_hash;
    write_struct(info, result);
  });
}

int64_t qj_format_public_gguf_type(const qj_format* format) {
  std::int64_t id = -1;
  guarded([&] { id = public_gguf_type(*required(format, "format").format); });
  return id;
}
