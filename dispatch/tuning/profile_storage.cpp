#include "dispatch/tuning/profile_storage.hpp"

#include <optional>

#include "formats/error.hpp"
#include "formats/toml/toml_limits.hpp"
#include "runtime/system/files.hpp"
#include "runtime/system/paths.hpp"
#include "runtime/system/replacing_file.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

template <class Step>
void change_profile(const fs::path& path, Step step) {
  try {
    step();
  } catch (const std::system_error& error) {
    fail(Fault::file, "cannot write the profile '{}': {}; choose another path", path.string(),
         error.code().message());
  }
}

}  // namespace

std::string read_profile_text(const fs::path& path) {
  const auto refuse = [&](const std::string& cause) {
    fail(Fault::file, "cannot read the profile '{}': {}", path.string(), cause);
  };
  std::optional<std::string> text;
  try {
    text = read_regular_file(path, kMaxTomlBytes + 1);
  } catch (const std::system_error& error) {
    refuse(error.code().message() + "; check the path");
  }
  if (!text) refuse("it is no regular file; check the path");
  if (text->size() > kMaxTomlBytes)
    refuse(fmt::format("it has over {} MiB, the limit; remove entries or use another file",
                       kMaxTomlBytes >> 20));
  return *text;
}

LockedProfile::LockedProfile(const fs::path& path) : path_(resolved(path)) {
  change_profile(path_, [&] { folder_ = lock_folder(path_.parent_path()); });
}

std::string LockedProfile::read() const {
  if (!fs::exists(openable(path_))) return {};
  std::string text = read_profile_text(path_);
  change_profile(path_, [&] { require_writable(path_); });
  return text;
}

std::string LockedProfile::back_up(std::string_view label) const {
  for (int number = 1;; ++number) {
    std::string backup = fmt::format("{}.{}-{}", path_.string(), label, number);
    if (fs::copy_file(openable(path_), openable(backup), fs::copy_options::skip_existing))
      return backup;
  }
}

void LockedProfile::replace(const std::string& text) const {
  change_profile(path_, [&] {
    ReplacingFile file(path_, "." + path_.filename().string() + ".part",
                       ReplacingFile::Signals::wait);
    file.write(std::as_bytes(std::span(text)));
    file.commit();
  });
}

}  // namespace qj
