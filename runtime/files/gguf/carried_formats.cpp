#include "runtime/files/gguf/carried_formats.hpp"

#include <quantjit/quantjit.h>

#include <algorithm>

#include "formats/descriptor/descriptor.hpp"
#include "formats/error.hpp"

namespace qj {
namespace {

constexpr std::string_view kAnyVersion = "quantjit.formats.";
constexpr std::int64_t kReservedTypes = 1 << 16;

}  // namespace

bool is_carried_type(std::int64_t id) {
  return id >= QJ_GGUF_FIRST_CARRIED_TYPE && id < QJ_GGUF_FIRST_CARRIED_TYPE + kReservedTypes;
}

FormatPtr CarriedFormats::read(std::uint64_t index) const {
  const GgufKey* key = metadata_.find(QJ_GGUF_FORMATS_KEY);
  if (key == nullptr) {
    const auto later = std::ranges::find_if(
        metadata_.keys(), [](const GgufKey& other) { return other.name.starts_with(kAnyVersion); });
    if (later != metadata_.keys().end())
      fail(Fault::unsupported, "its format is stored under {}; upgrade quantjit", later->name);
  }
  if (key == nullptr || !key->is_list || key->type != kGgufString || index >= key->count) {
    fail(Fault::unsupported,
         "its format is item {} of the list {}, which the metadata lacks; get a copy of the model "
         "that keeps that key",
         index, QJ_GGUF_FORMATS_KEY);
  }
  if (key->count > QJ_GGUF_MOST_CARRIED_FORMATS) {
    fail(Fault::unsupported,
         "the model carries {} formats, and the limit is {}; quantize it with fewer", key->count,
         QJ_GGUF_MOST_CARRIED_FORMATS);
  }
  return parse_descriptor(metadata_.value(*key, index).text,
                          fmt::format("{}[{}]", QJ_GGUF_FORMATS_KEY, index));
}

FormatPtr CarriedFormats::format_of(std::int64_t id) {
  const auto [entry, is_new] = known_.try_emplace(id);
  try {
    if (is_new) entry->second = read(id - QJ_GGUF_FIRST_CARRIED_TYPE);
  } catch (const Error& error) {
    entry->second = std::string(error.what());
  }
  if (const auto* problem = std::get_if<std::string>(&entry->second))
    throw Error(Fault::unsupported, *problem);
  return std::get<FormatPtr>(entry->second);
}

}  // namespace qj
