#include "formats/descriptor/catalog.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <sstream>

#include "formats/descriptor/descriptor.hpp"
#include "formats/descriptor/embedded.hpp"
#include "formats/error.hpp"
#include "formats/toml/toml_limits.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

bool same_name(std::string_view a, std::string_view b) {
  return std::ranges::equal(
      a, b, [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
}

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
  for (const EmbeddedFile& file : embedded_builtin()) {
    if (same_name(file.name, name)) return &file;
  }
  return nullptr;
}

std::vector<fs::path> files_on_path() {
  const char* variable = std::getenv("QUANTJIT_FORMAT_PATH");
  std::istringstream folders(variable != nullptr ? variable : "");
  std::vector<fs::path> files;
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (folder.empty()) continue;
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      const fs::path& path = entry.path();
      const bool hidden = path.filename().string().starts_with('.');
      if (!hidden && same_name(path.extension().string(), ".toml"))
        files.push_back(fs::canonical(path));
    }
    if (error) {
      fail(Fault::file, "cannot read the folder '{}' of QUANTJIT_FORMAT_PATH: {}", folder,
           error.message());
    }
  }
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());
  return files;
}

}  // namespace

FormatPtr load_format(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxTomlBytes + 1, '\0');
  file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad()) {
    fail(Fault::file, "cannot read the descriptor '{}': {}", path.string(),
         std::generic_category().message(errno));
  }
  text.resize(file.gcount());
  return parse_descriptor(text, path.string());
}

std::vector<FormatPtr> formats_on_path() {
  const std::vector<fs::path> files = files_on_path();
  std::vector<FormatPtr> formats;
  for (const fs::path& path : files) {
    const FormatPtr format = load_format(path);
    const auto twin = std::ranges::find_if(
        formats, [&](const FormatPtr& other) { return same_name(other->name, format->name); });
    if (twin != formats.end()) {
      fail(Fault::descriptor, "{}: name: '{}' is also the name in {}; rename one", path.string(),
           format->name, files[twin - formats.begin()].string());
    }
    formats.push_back(format);
  }
  return formats;
}

FormatPtr find_format(std::string_view name) {
  // The user's come first, so that a later release's new built-in cannot displace one.
  for (FormatPtr& format : formats_on_path()) {
    if (same_name(format->name, name)) return format;
  }
  if (const EmbeddedFile* file = builtin_file(name)) return builtin(*file);
  fail(Fault::not_found,
       "there is no format '{}' to be found by name. Use a loaded descriptor in its place, add its "
       "folder to QUANTJIT_FORMAT_PATH, or use one of: {}",
       name, fmt::join(format_names(), ", "));
}

std::vector<std::string> format_names() {
  std::vector<std::string> names;
  for (const EmbeddedFile& file : embedded_builtin()) names.emplace_back(file.name);
  for (const FormatPtr& format : formats_on_path()) {
    if (builtin_file(format->name) == nullptr) names.push_back(format->name);
  }
  return names;
}

FormatPtr builtin_with_gguf_type(std::int64_t id) {
  // Looking at the text first saves parsing every grid to open a model that has none.
  const std::string line = fmt::format("\ngguf_type = {}\n", id);
  for (const EmbeddedFile& file : embedded_builtin()) {
    if (file.text.find(line) != std::string_view::npos) return builtin(file);
  }
  return nullptr;
}

std::vector<FormatPtr> builtin_formats() {
  std::vector<FormatPtr> formats;
  for (const EmbeddedFile& file : embedded_builtin()) formats.push_back(builtin(file));
  return formats;
}

}  // namespace qj
