// Decides what a tensor's type id means. Forks give the ids above 40 different meanings.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "formats/descriptor/format_path.hpp"
#include "formats/layout/interleaving.hpp"
#include "runtime/files/gguf/carried_formats.hpp"

namespace qj {

using TypeChoices = std::map<std::int64_t, FormatPtr>;

std::uint64_t stored_size(const Format& format, const GgufRecord& record);

struct StoredType {
  FormatPtr format;
  std::shared_ptr<const Interleaving> interleaving;  // null if the rows lie one after another
};

class TypeResolver {
 public:
  TypeResolver(TypeChoices choices, const GgufMetadata& metadata)
      : choices_(std::move(choices)), carried_(metadata) {}

  // Throws Fault::unsupported, listing the candidates, where it would have to guess.
  StoredType resolve(const GgufRecord& record, std::uint64_t alignment);

 private:
  // The formats that name an id, and why there may be more.
  struct Claims {
    std::vector<FormatPtr> formats;
    std::string path_problem;
    bool is_complete = true;  // false if that problem may hide a claim
  };

  const StoredType& builtin_type(std::int64_t id);
  const Claims& claims_on(std::int64_t id);
  FormatPtr claimant(const GgufRecord& record, std::uint64_t alignment);

  TypeChoices choices_;
  CarriedFormats carried_;
  std::map<std::int64_t, StoredType> builtin_;
  std::map<std::int64_t, Claims> claims_;
  std::optional<FormatsOnPath> users_;
  std::string folder_problem_;
};

}  // namespace qj
