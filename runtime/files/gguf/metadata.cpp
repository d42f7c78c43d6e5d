#include "runtime/files/gguf/metadata.hpp"

#include <quantjit/quantjit.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "formats/error.hpp"

namespace qj {
namespace {

template <class Number>
GgufValue number_at(const char* bytes) {
  Number number{};
  std::memcpy(&number, bytes, sizeof number);
  return {.integer = std::is_integral_v<Number> ? static_cast<std::int64_t>(number) : 0,
          .number = static_cast<double>(number)};
}

}  // namespace

const GgufKey* GgufMetadata::find(std::string_view name) const {
  const auto found = std::ranges::find(keys_, name, &GgufKey::name);
  return found != keys_.end() ? &*found : nullptr;
}

// The header's reader has checked these lengths.
const std::vector<std::string_view>& GgufMetadata::strings_of(const GgufKey& key) const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string_view>& strings = strings_[&key];
  strings.reserve(key.count);
  for (std::string_view rest = key.items; strings.size() < key.count;) {
    strings.push_back(rest.substr(8, number_at<std::uint64_t>(&rest.front()).integer));
    rest.remove_prefix(8 + strings.back().size());
  }
  return strings;
}

GgufValue GgufMetadata::value(const GgufKey& key, std::uint64_t item) const {
  if (item >= key.count)
    fail(Fault::argument, "'{}' has no item {}; give a number below {}", key.name, item, key.count);
  const char* bytes = key.items.data() + item * kGgufValueBytes[key.type];
  switch (key.type) {
    case QJ_VALUE_U8:
    case QJ_VALUE_BOOL: return number_at<std::uint8_t>(bytes);
    case QJ_VALUE_I8: return number_at<std::int8_t>(bytes);
    case QJ_VALUE_U16: return number_at<std::uint16_t>(bytes);
    case QJ_VALUE_I16: return number_at<std::int16_t>(bytes);
    case QJ_VALUE_U32: return number_at<std::uint32_t>(bytes);
    case QJ_VALUE_I32: return number_at<std::int32_t>(bytes);
    case QJ_VALUE_U64: return number_at<std::uint64_t>(bytes);
    case QJ_VALUE_I64: return number_at<std::int64_t>(bytes);
    case QJ_VALUE_F32: return number_at<float>(bytes);
    case QJ_VALUE_F64: return number_at<double>(bytes);
    case QJ_VALUE_STRING: return {.text = strings_of(key)[item]};
    default: fail(Fault::unsupported, "'{}' is a list of lists; read its stored bytes", key.name);
  }
}

}  // namespace qj
