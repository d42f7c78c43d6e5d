#include "runtime/gguf/type_resolver.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "formats/catalog.hpp"
#include "formats/error.hpp"
#include "runtime/weights.hpp"

namespace qj {
namespace {

constexpr std::int64_t kLastUndisputedType = 40;

// Tensors follow one another with no more than alignment between them.
bool fits(const Format& format, const GgufRecord& record, std::uint64_t alignment) {
  if (record.in % format.in_multiple != 0) return false;
  const std::uint64_t size =
      packed_size(Geometry(format, Order::row_major, record.out, record.in), record.experts);
  return size <= record.room.size() && record.room.size() - size < alignment;
}

}  // namespace

const std::vector<FormatPtr>& TypeResolver::users_formats() {
  if (!users_formats_) users_formats_ = formats_on_path();
  return *users_formats_;
}

FormatPtr TypeResolver::resolve(const GgufRecord& record, std::uint64_t alignment) {
  const std::int64_t id = record.type;
  if (const auto chosen = choices_.find(id); chosen != choices_.end()) {
    if (fits(*chosen->second, record, alignment)) return chosen->second;
    fail(Fault::unsupported,
         "{} was chosen for type {}, but does not fit its shape and its {} bytes; choose another "
         "format",
         chosen->second->name, id, record.room.size());
  }
  const auto [upstream, is_new] = upstream_.try_emplace(id);
  if (is_new) upstream->second = builtin_with_gguf_type(id);
  if (upstream->second &&
      (id <= kLastUndisputedType || fits(*upstream->second, record, alignment))) {
    return upstream->second;
  }

  std::vector<FormatPtr> candidates = builtin_formats();
  std::ranges::copy(users_formats(), std::back_inserter(candidates));
  std::erase_if(candidates, [&](const FormatPtr& format) {
    return format->gguf_type != id && std::ranges::count(format->gguf_fork_types, id) == 0;
  });
  if (candidates.size() == 1 && candidates[0]->gguf_type == id &&
      fits(*candidates[0], record, alignment)) {
    return candidates[0];
  }
  std::vector<std::string> listed;
  listed.reserve(candidates.size());
  for (const FormatPtr& format : candidates) {
    listed.push_back(format->name +
                     (fits(*format, record, alignment) ? " (size fits)" : " (size differs)"));
  }
  fail(Fault::unsupported,
       "GGUF type {} is {}. Choose its format with --type {}=FORMAT, or with `types` when you open "
       "the file",
       id,
       listed.empty() ? "unknown as a format of weights"
                      : fmt::format("ambiguous; it may be {}", fmt::join(listed, ", ")),
       id);
}

}  // namespace qj
