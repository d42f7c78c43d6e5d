#include "io/output_file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <sstream>

#include "io/terminal.hpp"

namespace jitbench {
namespace {

namespace fs = std::filesystem;

// The regular file, existing or not, that `path` leads to; empty if it leads to anything else.
fs::path replaceable_target(fs::path path) {
  std::error_code ignored;  // opening the path will report it
  const fs::file_type type = fs::status(path, ignored).type();
  if (type != fs::file_type::regular && type != fs::file_type::not_found) return {};
  while (fs::is_symlink(path, ignored)) {
    const fs::path folder = fs::canonical(fs::absolute(path).parent_path());
    // A link in /proc stands for an open descriptor, such as a redirected stdout.
    if (folder.string().starts_with("/proc/")) return {};
    path = folder / fs::read_symlink(path);
  }
  return path;
}

bool would_be_read_as_descriptor(const fs::path& path) {
  if (strcasecmp(path.extension().c_str(), ".toml") != 0) return false;
  const char* variable = std::getenv("QUANTJIT_FORMAT_PATH");
  std::istringstream folders(variable != nullptr ? variable : "");
  std::error_code ignored;
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (fs::equivalent(fs::absolute(path).parent_path(), folder, ignored)) return true;
  }
  return false;
}

}  // namespace

void refuse_to_overwrite(const fs::path& output, const std::vector<fs::path>& inputs) {
  if (would_be_read_as_descriptor(output)) {
    fail(
        "the output {} lies on QUANTJIT_FORMAT_PATH, where it is also an input; choose another "
        "folder",
        output.string());
  }
  for (const fs::path& input : inputs) {
    if (std::error_code ignored; !fs::equivalent(output, input, ignored)) continue;
    fail("the output {} is also the input {}; choose another path", output.string(),
         input.string());
  }
}

OutputFile::OutputFile(fs::path path, const std::vector<fs::path>& inputs)
    : path_(std::move(path)), target_(replaceable_target(path_)) {
  std::error_code ignored;
  refuse_to_overwrite(path_, inputs);
  if (const char* profile = std::getenv("QUANTJIT_PROFILE")) refuse_to_overwrite(path_, {profile});
  if (target_.empty()) {
    file_.reset(std::fopen(path_.c_str(), "ab"));
    check(file_ != nullptr);
    return;
  }
  const bool replaces = fs::exists(target_, ignored);
  check(!replaces || access(target_.c_str(), W_OK) == 0);
  file_.reset(temporary_.emplace(target_.parent_path()).open());
  check(file_ != nullptr);
  if (replaces) {
    fchmod(fileno(file_.get()), static_cast<mode_t>(fs::status(target_, ignored).permissions()));
  }
}

void OutputFile::write(std::span<const std::byte> bytes) {
  check(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1);
}

void OutputFile::commit() {
  check(std::fflush(file_.get()) == 0);
  if (!temporary_) return;
  check(fsync(fileno(file_.get())) == 0);
  check(temporary_->move_to(target_, file_.get()));
  temporary_.reset();
}

void OutputFile::check(bool succeeded) const {
  if (succeeded) return;
  const char* cause = std::strerror(errno);
  fail("cannot write {}: {}", path_.string(), cause);
}

}  // namespace jitbench
