// The descriptors that a model keeps in its metadata. They are untrusted, and read on first use.
#pragma once

#include <variant>

#include "formats/descriptor/format.hpp"
#include "runtime/files/gguf/metadata.hpp"

namespace qj {

class CarriedFormats {
 public:
  explicit CarriedFormats(const GgufMetadata& metadata) : metadata_(metadata) {}

  // Throws Fault::unsupported, with the reason, if there is no valid one for the id.
  FormatPtr format_of(std::int64_t id);

 private:
  FormatPtr read(std::uint64_t index) const;

  const GgufMetadata& metadata_;
  std::map<std::int64_t, std::variant<FormatPtr, std::string>> known_;  // or the problem
};

bool is_carried_type(std::int64_t id);

}  // namespace qj
