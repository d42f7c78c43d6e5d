#include "dispatch/tuning/profile_storage.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>

#include "formats/error.hpp"
#include "formats/toml/toml_limits.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

std::string last_cause() { return std::generic_category().message(errno); }

}  // namespace

std::string read_profile_text(const fs::path& path) {
  const auto refuse = [&](const std::string& cause) {
    fail(Fault::file, "cannot read the profile '{}': {}; check the path", path.string(), cause);
  };
  std::error_code error;
  if (!fs::is_regular_file(path, error)) refuse(error ? error.message() : "it is no regular file");
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse(last_cause());
  std::string text;
  for (char byte = 0; file.get(byte); text += byte) {
    if (text.size() == kMaxTomlBytes)
      refuse(fmt::format("it has over {} MiB", kMaxTomlBytes >> 20));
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

std::string LockedProfile::back_up() const {
  for (int number = 1;; ++number) {
    std::string backup = fmt::format("{}.damaged-{}", path_.string(), number);
    if (fs::copy_file(path_, backup, fs::copy_options::skip_existing)) return backup;
  }
}

void LockedProfile::replace(const std::string& text) const {
  const fs::path temporary = path_.parent_path() / ("." + path_.filename().string() + ".part");
  fs::remove(temporary);  // a killed writer may have left it
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(temporary.c_str(), "wbxe"),
                                                             std::fclose);
  check(file != nullptr);
  if (fs::exists(path_)) fs::permissions(temporary, fs::status(path_).permissions());
  check(std::fwrite(text.data(), text.size(), 1, file.get()) == 1 && std::fflush(file.get()) == 0 &&
        fsync(fileno(file.get())) == 0 && std::rename(temporary.c_str(), path_.c_str()) == 0);
}

void LockedProfile::check(bool succeeded) const {
  if (succeeded) return;
  const std::string cause = last_cause();
  fail(Fault::file, "cannot write the profile '{}': {}; choose another path", path_.string(),
       cause);
}

}  // namespace qj
