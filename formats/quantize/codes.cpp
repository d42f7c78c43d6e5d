#include "formats/quantize/codes.hpp"

#include <cmath>
#include <set>

#include "formats/arithmetic.hpp"
#include "formats/error.hpp"

namespace qj {

void require_scalar_codes(const Format& format) {
  for (const Field& field : format.fields) {
    if (field.is_computed()) {
      fail(Fault::unsupported,
           "the code of '{}' is computed from its bits, and only "
           "stored codes can be searched",
           field.name);
    }
    std::set<std::pair<int, int>> places;
    for (const Entry& entry : field.entries) places.emplace(entry.cell, entry.column);
    const bool is_vector = field.columns > 1 && field.type != FieldType::base3;
    if (!is_vector && places.size() == field.entries.size()) continue;
    fail(Fault::unsupported,
         "a code of '{}' stands for a vector of values, and only "
         "scalar codes can be searched",
         field.name);
  }
}

int code_bits(const Field& field) { return field.type == FieldType::base3 ? 2 : field.width; }

int code_bits(const Format& format, std::span<const int> fields) {
  int bits = 0;
  for (const int index : fields) bits += code_bits(format.fields[index]);
  return bits;
}

float code_value(const Field& field, std::uint32_t code) {
  if (field.type == FieldType::base3) return code < 3 ? static_cast<float>(code) : NAN;
  const bool special = (field.type == FieldType::ue4m3 && code >= 0x7F) ||
                       (field.type == FieldType::power_of_two && code == 0xFF);
  return special ? NAN : field.decode(code, 0);
}

bool may_write(const Format& format, std::span<const int> fields, std::uint32_t joined) {
  for (const int index : fields) {
    const Field& field = format.fields[index];
    const float number = code_value(field, joined & low_mask(code_bits(field)));
    if (number < field.least_written || number > field.most_written) return false;
    joined >>= code_bits(field);
  }
  return true;
}

}  // namespace qj
