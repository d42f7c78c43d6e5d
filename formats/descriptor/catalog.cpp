#include "formats/descriptor/catalog.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <mutex>

#include "formats/descriptor/descriptor.hpp"
#include "formats/descriptor/embedded.hpp"
#include "formats/descriptor/format_path.hpp"
#include "formats/error.hpp"

namespace qj {
namespace {

// Parsed on first use: most programs need few of them.
FormatPtr builtin(const EmbeddedFile& file) {
  static std::mutex mutex;
  static std::vector<FormatPtr> parsed(embedded_builtin().size());
  const std::scoped_lock lock(mutex);
  FormatPtr& format = parsed[&file - embedded_builtin().data()];
  if (!format) format = parse_descriptor(file.text, fmt::format("{}.toml", file.name));
  return format;
}

const EmbeddedFile* builtin_file(std::string_view name) {
  const std::string lower = lower_case(name);
  for (const EmbeddedFile& file : embedded_builtin()) {
    if (file.name == lower) return &file;
  }
  return nullptr;
}

std::vector<std::string> names_with(const std::vector<FormatPtr>& users_formats) {
  std::vector<std::string> names;
  for (const EmbeddedFile& file : embedded_builtin()) names.emplace_back(file.name);
  for (const FormatPtr& format : users_formats) {
    if (builtin_file(format->name) == nullptr) names.push_back(format->name);
  }
  return names;
}

}  // namespace

FormatPtr load_format(const std::filesystem::path& path) {
  return parse_descriptor(read_descriptor_text(path.string()), path.string());
}

FormatPtr find_format(std::string_view name) {
  // The user's come first, so that a later release's new built-in cannot displace one.
  if (FormatPtr format = find_on_path(name)) return format;
  if (FormatPtr format = builtin_named(name)) return format;
  // This looks at every file, so even one that has only just been given the name is found.
  const FormatsOnPath users = formats_on_path();
  if (FormatPtr format = find_on_path(name)) return format;
  if (!users.bad.empty()) {
    const Error& error = users.bad.front().error;
    fail(error.fault(), "there is no format '{}', unless a bad file means it: {}", name,
         error.what());
  }
  fail(Fault::not_found,
       "there is no format '{}' to be found by name. Use a loaded descriptor in its place, add its "
       "folder to QUANTJIT_FORMAT_PATH, or use one of: {}",
       name, fmt::join(names_with(users.formats), ", "));
}

std::vector<std::string> format_names() {
  const FormatsOnPath users = formats_on_path();
  if (!users.bad.empty()) throw Error(users.bad.front().error);
  return names_with(users.formats);
}

// Looking at the text first saves parsing every grid to open a model that has none.
const EmbeddedFile* file_with_gguf_type(std::span<const EmbeddedFile> files, std::int64_t id) {
  const std::string line = fmt::format("\ngguf_type = {}\n", id);
  for (const EmbeddedFile& file : files) {
    if (file.text.find(line) != std::string_view::npos) return &file;
  }
  return nullptr;
}

FormatPtr builtin_with_gguf_type(std::int64_t id) {
  const EmbeddedFile* file = file_with_gguf_type(embedded_builtin(), id);
  return file != nullptr ? builtin(*file) : nullptr;
}

FormatPtr builtin_named(std::string_view name) {
  const EmbeddedFile* file = builtin_file(name);
  return file != nullptr ? builtin(*file) : nullptr;
}

std::int64_t public_gguf_type(const Format& format) {
  const FormatPtr owner = builtin_with_gguf_type(format.gguf_type);
  return owner && owner->content == format.content ? format.gguf_type : -1;
}

std::vector<FormatPtr> builtin_formats() {
  std::vector<FormatPtr> formats;
  for (const EmbeddedFile& file : embedded_builtin()) formats.push_back(builtin(file));
  return formats;
}

}  // namespace qj
