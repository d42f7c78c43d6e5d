// The bytes of a profile file, which readers always see whole and writers change in turn.
#pragma once

#include <filesystem>
#include <string>
#include "runtime/system/signals.hpp"

namespace qj {

std::string read_profile_text(const std::filesystem::path& path);

// Keeps other writers waiting while it lives.
class LockedProfile {
 public:
  explicit LockedProfile(const std::filesystem::path& path);

  // Empty if there is no file yet.
  std::string read() const;
  // Copies the file to an unused name with that label, which it returns.
  std::string back_up(std::string_view label) const;
  void replace(const std::string& text) const;

 private:
  std::filesystem::path path_;  // behind its symbolic links
  // The folder carries the lock, since each write puts a new file in the old one's place.
  Guard folder_;
};

}  // namespace qj
