#include "dispatch/tuning/profile_storage.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <fstream>

#include "formats/error.hpp"
#include "formats/toml/toml_limits.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

std::string last_cause() { return std::generic_category().message(errno); }

// A library may install no handlers, so signals wait while there is a name to leave behind.
class TemporaryName {
 public:
  explicit TemporaryName(fs::path path) : path_(std::move(path)) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &mask_before_);
    unlink(c_str());  // a killed writer may have left it
  }
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;
  ~TemporaryName() {
    unlink(c_str());
    pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
  }

  const char* c_str() const { return path_.c_str(); }

 private:
  fs::path path_;
  sigset_t mask_before_{};
};

using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

}  // namespace

std::string read_profile_text(const fs::path& path) {
  const auto refuse = [&](const std::string& cause) {
    fail(Fault::file, "cannot read the profile '{}': {}", path.string(), cause);
  };
  std::error_code error;
  if (!fs::is_regular_file(path, error))
    refuse((error ? error.message() : "it is no regular file") + "; check the path");
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse(last_cause());
  std::string text;
  for (char byte = 0; file.get(byte); text += byte) {
    if (text.size() == kMaxTomlBytes)
      refuse(fmt::format("it has over {} MiB, the limit; remove entries or use another file",
                         kMaxTomlBytes >> 20));
  }
  if (file.bad()) refuse(last_cause());
  return text;
}

LockedProfile::LockedProfile(const fs::path& path)
    : path_(fs::weakly_canonical(fs::absolute(path))) {
  folder_.reset(opendir(path_.parent_path().c_str()));
  check(folder_ != nullptr);
  while (flock(dirfd(folder_.get()), LOCK_EX) != 0) check(errno == EINTR);
}

std::string LockedProfile::read() const {
  if (!fs::exists(path_)) return {};
  std::string text = read_profile_text(path_);
  check(access(path_.c_str(), W_OK) == 0);  // renaming would ignore a write protection
  return text;
}

std::string LockedProfile::back_up(std::string_view label) const {
  for (int number = 1;; ++number) {
    std::string backup = fmt::format("{}.{}-{}", path_.string(), label, number);
    if (fs::copy_file(path_, backup, fs::copy_options::skip_existing)) return backup;
  }
}

void LockedProfile::replace(const std::string& text) const {
  const auto fill = [&](std::FILE* file) {
    if (struct stat old = {}; stat(path_.c_str(), &old) == 0) fchmod(fileno(file), old.st_mode);
    check(std::fwrite(text.data(), text.size(), 1, file) == 1 && std::fflush(file) == 0 &&
          fsync(fileno(file)) == 0);
  };
  // The slow part goes to a file without a name, which vanishes however the process ends.
  const int unnamed = openat(dirfd(folder_.get()), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  Stream file(fdopen(unnamed, "wb"), std::fclose);
  if (file) fill(file.get());

  const TemporaryName temporary(path_.parent_path() / ("." + path_.filename().string() + ".part"));
  const std::string link = fmt::format("/proc/self/fd/{}", unnamed);
  // Some file systems, such as NFS, have no such files.
  if (!file ||
      linkat(AT_FDCWD, link.c_str(), AT_FDCWD, temporary.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    file.reset(std::fopen(temporary.c_str(), "wbxe"));
    check(file != nullptr);
    fill(file.get());
  }
  check(std::rename(temporary.c_str(), path_.c_str()) == 0);
}

void LockedProfile::check(bool succeeded) const {
  if (succeeded) return;
  const std::string cause = last_cause();
  fail(Fault::file, "cannot write the profile '{}': {}; choose another path", path_.string(),
       cause);
}

}  // namespace qj
