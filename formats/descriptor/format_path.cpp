#include "formats/descriptor/format_path.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>

#include "formats/descriptor/descriptor.hpp"
#include "formats/toml/toml_limits.hpp"
#include "formats/toml/toml_reader.hpp"
#include "runtime/system/files.hpp"
#include "runtime/system/paths.hpp"

namespace qj {
namespace {

constexpr const char* kFormatPath = "QUANTJIT_FORMAT_PATH";
// A lookup looks at the folders and at the files that bear on its name. An edit in place can also
// give another file that name, so all are swept: a few at every lookup, and many at intervals.
constexpr std::size_t kAlwaysSweptFiles = 16;
constexpr std::chrono::milliseconds kSweepInterval(100);

class DescriptorFile {
 public:
  explicit DescriptorFile(std::string path) : path_(std::move(path)) {}

  // Returns whether the file has changed.
  bool refresh() {
    const FileStamp stamp(path_);
    // A failure to read, as for lack of handles, may pass without a change to the file.
    const bool was_read = !problem_ || problem_->fault() != Fault::file;
    if (was_read && stamp.confirms(stamp_)) return false;
    DescriptorFile fresh(path_);
    fresh.stamp_ = stamp;
    fresh.read();
    if (!text_.empty() && fresh.text_ == text_) {
      stamp_ = stamp;
      return false;
    }
    *this = std::move(fresh);
    return true;
  }

  // Null if the file is bad; problem() then says why.
  const FormatPtr& format() {
    try {
      if (!format_ && !problem_) format_ = parse_descriptor(text_, path_);
    } catch (const Error& error) {
      problem_ = error;
    }
    return format_;
  }

  Error problem() const {
    return {
        problem_->fault(),
        fmt::format("{}. Mend that file, or take it off QUANTJIT_FORMAT_PATH", problem_->what())};
  }

  // For a file whose own name cannot be read.
  bool may_mean(const std::string& name) const {
    return lower_case(std::filesystem::path(path_).stem().string()) == name ||
           may_set(lower_case(text_), "name", name);
  }

  const std::string& path() const { return path_; }
  const std::string& text() const { return text_; }
  const std::string& name() const { return name_; }
  const FileStamp& stamp() const { return stamp_; }

 private:
  void read() {
    try {
      if (stamp_.exists() && !stamp_.is_regular()) {  // a pipe would keep us waiting
        fail(Fault::file, "cannot read the descriptor '{}': it is no regular file", path_);
      }
      text_ = read_descriptor_text(path_);
      const toml::table document = parse_toml(text_, path_);
      name_ = lower_case(TomlValue(document, "").at("name").text());
    } catch (const Error& error) {
      problem_ = error;
    }
  }

  std::string path_;
  FileStamp stamp_;
  std::string text_;
  std::string name_;  // in lower case; empty if it cannot be read
  FormatPtr format_;
  std::optional<Error> problem_;
};

class FormatPath {
 public:
  FormatPtr find(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const bool is_due = files_.size() <= kAlwaysSweptFiles ||
                        std::chrono::steady_clock::now() - swept_at_ > kSweepInterval;
    if (is_due || folders_have_changed() ||
        std::ranges::any_of(bearing_on(name), &DescriptorFile::refresh)) {
      sweep();
    }
    const std::vector<DescriptorFile*> found = bearing_on(name);
    for (DescriptorFile* file : found) {
      if (!file->format()) throw file->problem();
    }
    if (found.size() > 1) throw twins(*found[1], *found[0]);
    return found.empty() ? nullptr : found[0]->format();
  }

  FormatsOnPath all() {
    const std::scoped_lock lock(mutex_);
    sweep();
    FormatsOnPath result;
    for (DescriptorFile* file : distinct_) {
      if (!file->format()) {
        result.bad.push_back({file->problem(), file->text()});
        continue;
      }
      result.formats.push_back(file->format());
      const DescriptorFile* first = by_name_.lower_bound(file->name())->second;
      if (first != file) result.bad.push_back({twins(*file, *first), {}});
    }
    return result;
  }

 private:
  static Error twins(const DescriptorFile& file, const DescriptorFile& first) {
    return {Fault::descriptor, fmt::format("{}: name: '{}' is also the name in {}; rename one",
                                           file.path(), file.name(), first.path())};
  }

  std::vector<DescriptorFile*> bearing_on(const std::string& name) const {
    std::vector<DescriptorFile*> found;
    for (auto [at, end] = by_name_.equal_range(name); at != end; ++at) found.push_back(at->second);
    for (auto [at, end] = by_name_.equal_range(""); at != end; ++at) {
      if (at->second->may_mean(name)) found.push_back(at->second);
    }
    return found;
  }

  bool folders_have_changed() const {
    return environment_variable(kFormatPath) != listed_for_ ||
           !std::ranges::all_of(folders_, [](const auto& folder) {
             return FileStamp(folder.first).confirms(folder.second);
           });
  }

  // Changes nothing if it fails.
  void list_folders() {
    std::map<std::string, FileStamp> folders;
    std::set<std::string> paths;
    for (const std::string& folder : folders_in_variable(kFormatPath)) {
      folders.emplace(folder, FileStamp(folder));
      std::error_code error;
      for (const std::filesystem::path& entry : list_folder(folder, error)) {
        const std::string name = lower_case(entry.filename().string());
        if (!name.starts_with('.') && name.ends_with(".toml")) paths.insert(entry.string());
      }
      if (error) {
        fail(Fault::file, "cannot read the folder '{}' of QUANTJIT_FORMAT_PATH: {}", folder,
             error.message());
      }
    }
    std::erase_if(files_, [&](const auto& file) { return !paths.contains(file.first); });
    for (const std::string& path : paths) files_.try_emplace(path, path);
    folders_ = std::move(folders);
    listed_for_ = environment_variable(kFormatPath);
  }

  void sweep() {
    swept_at_ = {};  // so that the next lookup tries again if this throws
    distinct_.clear();
    by_name_.clear();
    if (folders_have_changed()) list_folders();
    std::set<FileStamp::Identity> seen;
    for (auto& [path, file] : files_) {
      file.refresh();
      // Links, or a folder that is listed twice, may lead to one file.
      if (file.stamp().exists() && !seen.insert(file.stamp().identity()).second) continue;
      distinct_.push_back(&file);
      by_name_.emplace(file.name(), &file);
    }
    swept_at_ = std::chrono::steady_clock::now();
  }

  std::mutex mutex_;
  std::string listed_for_;
  std::map<std::string, FileStamp> folders_;
  std::map<std::string, DescriptorFile> files_;  // by path
  std::vector<DescriptorFile*> distinct_;
  std::multimap<std::string, DescriptorFile*> by_name_;
  std::chrono::steady_clock::time_point swept_at_;
};

FormatPath& format_path() {
  static FormatPath path;
  return path;
}

}  // namespace

FormatPtr find_on_path(std::string_view name) { return format_path().find(lower_case(name)); }

FormatsOnPath formats_on_path() { return format_path().all(); }

bool may_set(std::string_view text, std::string_view key, std::string_view value) {
  for (std::size_t at = text.find(key); at != std::string_view::npos; at = text.find(key, at)) {
    const std::string_view line = text.substr(at, text.find('\n', at) - at);
    if (line.find(value) != std::string_view::npos) return true;
    at += line.size();
  }
  return false;
}

std::string read_descriptor_text(const std::string& path) {
  std::ifstream file(openable(path), std::ios::binary);
  std::string text;
  // Enough to tell that a file is over the limit.
  for (std::array<char, 4096> piece; file && text.size() <= kMaxTomlBytes;) {
    file.read(piece.data(), piece.size());
    text.append(piece.data(), file.gcount());
  }
  if (!file.is_open() || file.bad()) {
    std::string cause = std::generic_category().message(errno);
    std::error_code ignored;
    if (std::filesystem::is_directory(openable(path), ignored)) cause = "it is a directory";
    const bool dangles = std::filesystem::is_symlink(path, ignored) && !path_exists(path);
    fail(Fault::file, "cannot read the descriptor '{}': {}", path,
         dangles ? "it is a link that leads to no file" : cause);
  }
  return text;
}

}  // namespace qj
