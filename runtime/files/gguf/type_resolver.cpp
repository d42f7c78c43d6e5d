#include "runtime/files/gguf/type_resolver.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "formats/descriptor/catalog.hpp"
#include "formats/descriptor/interleavings.hpp"
#include "formats/error.hpp"
#include "runtime/files/gguf/known_types.hpp"
#include "runtime/ops/weights.hpp"

namespace qj {
namespace {

constexpr std::int64_t kLastUndisputedType = 40;

// Tensors follow one another with no more than alignment between them.
bool fits(const Format& format, const GgufRecord& record, std::uint64_t alignment) {
  if (record.in % format.in_multiple != 0) return false;
  const std::uint64_t size = stored_size(format, record);
  return size <= record.room.size() && record.room.size() - size < alignment;
}

const char* or_truncated(const GgufRecord& record) {
  return record.is_last ? ". The file may also be truncated" : "";
}

void check_choice(const Format& chosen, const GgufRecord& record, std::uint64_t alignment) {
  const std::optional<KnownType> known = find_known_type(record.type);
  const FormatPtr plain = known ? builtin_with_gguf_type(known->interleaves) : nullptr;
  if (plain && plain->content == chosen.content) {
    fail(Fault::unsupported, "{} was chosen, but would scramble it. {}", chosen.name,
         known->explanation);
  }
  if (fits(chosen, record, alignment)) return;
  fail(Fault::unsupported,
       "{} was chosen for type {}, but does not fit its shape and its {} bytes; choose another "
       "format{}",
       chosen.name, record.type, record.room.size(), or_truncated(record));
}

// The format that owns the id and fits, unless one with another meaning fits too.
FormatPtr sole_owner(std::vector<FormatPtr> formats, const GgufRecord& record,
                     std::uint64_t alignment) {
  std::erase_if(formats,
                [&](const FormatPtr& format) { return !fits(*format, record, alignment); });
  FormatPtr owner;
  for (const FormatPtr& format : formats) {
    if (format->content != formats.front()->content) return nullptr;
    if (format->gguf_type != record.type) continue;
    if (owner) return nullptr;
    owner = format;
  }
  return owner;
}

std::string describe_unresolved(const std::vector<FormatPtr>& formats, const GgufRecord& record,
                                std::uint64_t alignment) {
  const std::optional<KnownType> known = find_known_type(record.type);
  if (known && formats.empty()) return known->explanation;
  std::vector<std::string> listed;
  listed.reserve(formats.size());
  for (const FormatPtr& format : formats) {
    listed.push_back(format->name +
                     (fits(*format, record, alignment) ? " (size fits)" : " (size differs)"));
  }
  return fmt::format(
      "GGUF type {0} is {1}. Choose its format with --type {0}=FORMAT, or with `types` when you "
      "open the file{2}",
      record.type,
      listed.empty() ? "unknown as a format of weights"
                     : fmt::format("ambiguous; it may be {}", fmt::join(listed, ", ")),
      listed.empty() ? "" : or_truncated(record));
}

}  // namespace

std::uint64_t stored_size(const Format& format, const GgufRecord& record) {
  return packed_size(Geometry(format, Order::row_major, record.out, record.in), record.experts);
}

// A bad descriptor is the problem of the tensors that may need it, and not of the model.
const TypeResolver::Claims& TypeResolver::claims_on(std::int64_t id) {
  const auto [found, is_new] = claims_.try_emplace(id);
  Claims& claims = found->second;
  if (!is_new) return claims;
  try {
    if (!users_) users_ = formats_on_path();
  } catch (const Error& error) {
    users_.emplace();
    folder_problem_ = error.what();
  }
  for (const std::vector<FormatPtr>& formats : {builtin_formats(), users_->formats}) {
    std::ranges::copy_if(formats, std::back_inserter(claims.formats), [&](const FormatPtr& format) {
      return format->gguf_type == id || std::ranges::count(format->gguf_fork_types, id) != 0;
    });
  }
  claims.path_problem = folder_problem_;
  claims.is_complete = folder_problem_.empty();
  for (const BadDescriptor& bad : users_->bad) {
    const bool may_claim = may_set(bad.text, "gguf_", std::to_string(id));
    if (may_claim || claims.path_problem.empty()) claims.path_problem = bad.error.what();
    claims.is_complete &= !may_claim;
  }
  return claims;
}

const StoredType& TypeResolver::builtin_type(std::int64_t id) {
  const auto [found, is_new] = builtin_.try_emplace(id);
  StoredType& type = found->second;
  if (is_new) {
    type.interleaving = interleaving_with_gguf_type(id);
    type.format = type.interleaving ? type.interleaving->format() : builtin_with_gguf_type(id);
  }
  return type;
}

StoredType TypeResolver::resolve(const GgufRecord& record, std::uint64_t alignment) {
  const std::int64_t id = record.type;
  const StoredType& builtin = builtin_type(id);
  if (const auto chosen = choices_.find(id); chosen != choices_.end()) {
    check_choice(*chosen->second, record, alignment);
    const bool is_builtin = builtin.format && builtin.format->content == chosen->second->content;
    return {chosen->second, is_builtin ? builtin.interleaving : nullptr};
  }
  if (is_carried_type(id)) {
    const FormatPtr format = carried_.format_of(id);
    if (fits(*format, record, alignment)) return {format};
    fail(Fault::unsupported,
         "the model's own format {} does not fit its shape and its {} bytes; download or quantize "
         "the model again",
         format->name, record.room.size());
  }
  if (builtin.format && (id <= kLastUndisputedType || fits(*builtin.format, record, alignment)))
    return builtin;
  return {claimant(record, alignment)};
}

FormatPtr TypeResolver::claimant(const GgufRecord& record, std::uint64_t alignment) {
  const std::int64_t id = record.type;
  const Claims& claims = claims_on(id);
  FormatPtr owner = sole_owner(claims.formats, record, alignment);
  if (owner && claims.is_complete) return owner;
  if (owner) {
    fail(Fault::unsupported, "GGUF type {} may be {}, but a bad descriptor may claim it too: {}",
         id, owner->name, claims.path_problem);
  }
  fail(Fault::unsupported, "{}{}{}", describe_unresolved(claims.formats, record, alignment),
       claims.path_problem.empty() ? "" : ". Besides, ", claims.path_problem);
}

}  // namespace qj
