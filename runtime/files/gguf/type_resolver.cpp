#include "runtime/files/gguf/type_resolver.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "formats/descriptor/catalog.hpp"
#include "formats/error.hpp"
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

}  // namespace

std::uint64_t stored_size(const Format& format, const GgufRecord& record) {
  return packed_size(Geometry(format, Order::row_major, record.out, record.in), record.experts);
}

// A bad descriptor is the problem of the tensors that need it, and not of the model.
const std::vector<FormatPtr>& TypeResolver::users_formats() {
  try {
    if (!users_formats_ && path_problem_.empty()) users_formats_ = formats_on_path();
  } catch (const Error& error) {
    path_problem_ = error.what();
  }
  if (!users_formats_) fail(Fault::unsupported, "its type is not built in, and {}", path_problem_);
  return *users_formats_;
}

FormatPtr TypeResolver::resolve(const GgufRecord& record, std::uint64_t alignment) {
  const std::int64_t id = record.type;
  const char* or_truncated = record.is_last ? ". The file may also be truncated" : "";
  if (const auto chosen = choices_.find(id); chosen != choices_.end()) {
    if (fits(*chosen->second, record, alignment)) return chosen->second;
    fail(Fault::unsupported,
         "{} was chosen for type {}, but does not fit its shape and its {} bytes; choose another "
         "format{}",
         chosen->second->name, id, record.room.size(), or_truncated);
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
       "the file{}",
       id,
       listed.empty() ? "unknown as a format of weights"
                      : fmt::format("ambiguous; it may be {}", fmt::join(listed, ", ")),
       id, listed.empty() ? "" : or_truncated);
}

}  // namespace qj
