// Decides what a tensor's type id means. Forks give the ids above 40 different meanings.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "formats/descriptor/format_path.hpp"
#include "runtime/files/gguf/header.hpp"

namespace qj {

using TypeChoices = std::map<std::int64_t, FormatPtr>;

std::uint64_t stored_size(const Format& format, const GgufRecord& record);

class TypeResolver {
 public:
  explicit TypeResolver(TypeChoices choices) : choices_(std::move(choices)) {}

  // Throws Fault::unsupported, listing the candidates, where it would have to guess.
  FormatPtr resolve(const GgufRecord& record, std::uint64_t alignment);

 private:
  // The formats that name an id, and why there may be more.
  struct Claims {
    std::vector<FormatPtr> formats;
    std::string path_problem;
    bool is_complete = true;  // false if that problem may hide a claim
  };

  const Claims& claims_on(std::int64_t id);

  TypeChoices choices_;
  std::map<std::int64_t, FormatPtr> upstream_;
  std::map<std::int64_t, Claims> claims_;
  std::optional<FormatsOnPath> users_;
  std::string folder_problem_;
};

}  // namespace qj
