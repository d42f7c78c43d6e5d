// Decides what a tensor's type id means. Forks give the ids above 40 different meanings.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "formats/descriptor/format.hpp"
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
  const std::vector<FormatPtr>& users_formats();

  TypeChoices choices_;
  std::map<std::int64_t, FormatPtr> upstream_;
  std::optional<std::vector<FormatPtr>> users_formats_;
  std::string path_problem_;
};

}  // namespace qj
