#include <quantjit/authoring.h>

#include "formats/descriptor/field_codes.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/api/numbered.hpp"

using namespace qj;

namespace {

const Field& field_of(const qj_format* format, std::uint64_t field) {
  return numbered(required(format, "format").format->fields, field, "field");
}

}  // namespace

uint64_t qj_format_field_count(const qj_format* format) {
  return format != nullptr ? format->format->fields.size() : 0;
}

qj_status qj_field_get_info(const qj_format* format, uint64_t field, qj_field_info* info) {
  return guarded([&] {
    const Field& from = field_of(format, field);
    qj_field_info result{};
    result.name = from.name.c_str();
    result.scope = static_cast<qj_scope>(from.scope);
    result.width = from.width;
    result.entries = from.entries.size();
    write_struct(info, result);
  });
}

qj_status qj_field_locate(const qj_format* format, uint64_t field, uint64_t i,
                          qj_field_place* place) {
  return guarded([&] {
    const Field& from = field_of(format, field);
    const Format& owner = *format->format;
    const auto weight = static_cast<int>(i % owner.unit_weights);
    const EntryPlace found = owner.place(from, weight);
    qj_field_place result{};
    if (from.scope != Scope::row) {
      result.block =
          i / owner.unit_weights * owner.unit_blocks + found.byte_offset / owner.block_bytes;
    }
    result.entry = weight / from.span % from.entries.size();
    result.column = found.column;
    std::ranges::copy(cell_bits(*found.cell), result.bits);
    write_struct(place, result);
  });
}

qj_status qj_field_decode(const qj_format* format, uint64_t field, uint32_t code, uint64_t column,
                          float* value) {
  return guarded([&] {
    const Field& from = field_of(format, field);
    check_code(from, code);
    if (column >= from.columns) {
      fail(Fault::argument, "the field {} has no column {}; give a number below {}", from.name,
           column, from.columns);
    }
    required(value, "value") = from.decode(code, static_cast<int>(column));
  });
}

qj_status qj_field_unpack(const qj_format* format, uint64_t field, const void* bytes, uint64_t size,
                          uint32_t* codes, uint64_t count) {
  return guarded([&] {
    const Field& from = field_of(format, field);
    unpack_codes(*format->format, from,
                 required_span(static_cast<const std::uint8_t*>(bytes), size, "bytes"),
                 required_span(codes, count, "codes"));
  });
}

qj_status qj_field_pack(const qj_format* format, uint64_t field, const uint32_t* codes,
                        uint64_t count, void* bytes, uint64_t size) {
  return guarded([&] {
    const Field& to = field_of(format, field);
    pack_codes(*format->format, to, required_span(codes, count, "codes"),
               required_span(static_cast<std::uint8_t*>(bytes), size, "bytes"));
  });
}

qj_status qj_format_undo_transform(const qj_format* format, float* values, uint64_t length) {
  return guarded([&] {
    const Format& owner = *required(format, "format").format;
    if (length % owner.in_multiple != 0) {
      fail(Fault::argument, "{} values end inside a block; {} needs a multiple of {}", length,
           owner.name, owner.in_multiple);
    }
    owner.transform.encode(required_span(values, length, "values"));
  });
}
