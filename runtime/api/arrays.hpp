// The checks on the arrays that a caller passes to an operation.
#pragma once

#include <type_traits>

#include "formats/arithmetic.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/simd/float_rows.hpp"
#include "runtime/ops/regions.hpp"

namespace qj {

[[noreturn]] inline void reject_overlap(const char* other, const char* written) {
  fail(Fault::argument, "{} and {} overlap; give {} a buffer of its own", other, written, written);
}

inline void require_apart(const char* name, const Region& region, const char* written_name,
                          const Region& written) {
  if (overlap(region, written)) reject_overlap(name, written_name);
}

template <class T>
T* checked_array(const char* name, T* values, std::uint64_t length, std::uint64_t needed) {
  if (length != needed)
    fail(Fault::argument, "`{}` has {} values, but this call takes {}", name, length, needed);
  return required_span(values, needed, name).data();
}

inline FloatType to_float_type(const char* name, int type) {
  if (type < QJ_FLOAT_F32 || type > QJ_FLOAT_BF16) {
    fail(Fault::argument, "{}_type is {}; use QJ_FLOAT_F32, QJ_FLOAT_F16 or QJ_FLOAT_BF16", name,
         type);
  }
  return static_cast<FloatType>(type);
}

// `rows` rows of `width`, from the pointer that suits the type. Sets `region` to their bytes.
template <class Float, class Word>
auto checked_rows(const char* name, int type, Float* floats, Word* words, std::uint64_t length,
                  std::uint64_t stride, std::uint64_t rows, std::uint64_t width, Region& region) {
  using Byte = std::conditional_t<std::is_const_v<Float>, const std::byte, std::byte>;
  const bool wide = to_float_type(name, type) == FloatType::f32;
  if (wide ? words != nullptr : floats != nullptr) {
    fail(Fault::argument, "{0}_type says that `{0}{1}` holds the values; leave `{0}{2}` NULL", name,
         wide ? "" : "16", wide ? "16" : "");
  }
  if (stride == 0) stride = width;
  if (stride < width) {
    fail(Fault::argument, "{}_stride is {}, but a row of {} has {} floats", name, stride, name,
         width);
  }
  const std::uint64_t needed = rows == 0 || width == 0 ? 0 : checked_size(rows - 1, stride, width);
  if (length < needed) {
    fail(Fault::argument, "{} holds {} floats, but {} rows of {} need {}", name, length, rows,
         width, needed);
  }
  Byte* data = wide ? reinterpret_cast<Byte*>(floats) : reinterpret_cast<Byte*>(words);
  required_span(data, needed, name);
  // A lone row may have any stride.
  const FloatRows<Byte> result = {data, static_cast<FloatType>(type),
                                  static_cast<std::int64_t>(rows > 1 ? stride : width)};
  const int bytes = bytes_of(result.type);
  checked_size(needed, bytes);
  region = Region(data, rows, width * bytes, result.stride * bytes);
  return result;
}

}  // namespace qj
