#include "runtime/system/replacing_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include "runtime/system/files.hpp"
#include "runtime/system/linux/errors.hpp"

namespace qj {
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
  return fs::absolute(path);
}

}  // namespace

ReplacingFile::ReplacingFile(const fs::path& path, const std::string& temporary_name,
                             Signals signals)
    : target_(replaceable_target(path)),
      temporary_(target_.parent_path() / temporary_name),
      signals_(signals) {
  if (target_.empty()) {
    file_.reset(std::fopen(path.c_str(), "abe"));
    check_call(file_ != nullptr);
    return;
  }
  struct stat old = {};
  const bool replaces = stat(target_.c_str(), &old) == 0;
  if (replaces) require_writable(target_);  // renaming would ignore a write protection
  // A file without a name vanishes even on SIGKILL, but some file systems, such as NFS, have none.
  if (access("/proc/self/fd", X_OK) == 0) {
    const int unnamed = open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (unnamed >= 0) file_.reset(fdopen(unnamed, "wb"));
  }
  if (!file_) {
    claim_name();
    file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
    check_call(file_ != nullptr);
  }
  if (replaces) fchmod(fileno(file_.get()), old.st_mode);
}

void ReplacingFile::claim_name() {
  const Guard signals = signals_ == Signals::wait ? hold_signals() : remove_on_signal(temporary_);
  unlink(temporary_.c_str());  // a killed writer may have left it
  name_ = {this, [signals, name = temporary_](const void*) { unlink(name.c_str()); }};
}

void ReplacingFile::write(std::span<const std::byte> bytes) {
  check_call(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1);
}

void ReplacingFile::commit() {
  check_call(std::fflush(file_.get()) == 0);
  if (target_.empty()) return;
  check_call(fsync(fileno(file_.get())) == 0);
  // A link cannot replace a file, so it takes the temporary name first.
  if (!name_) {
    claim_name();
    const std::string link = "/proc/self/fd/" + std::to_string(fileno(file_.get()));
    check_call(linkat(AT_FDCWD, link.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) ==
               0);
  }
  fs::rename(temporary_, target_);
  name_.reset();
}

}  // namespace qj
