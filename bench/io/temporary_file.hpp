#pragma once

#include <cstdio>
#include <filesystem>

namespace jitbench {

// A file that is gone unless it is moved, even if a signal ends the process. Only one may exist at
// a time.
class TemporaryFile {
 public:
  explicit TemporaryFile(const std::filesystem::path& folder);
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  // Both set errno on failure. The caller closes the stream.
  std::FILE* open();
  bool move_to(const std::filesystem::path& target, std::FILE* stream) const;

 private:
  std::filesystem::path name_;
  bool is_unnamed_ = false;
};

}  // namespace jitbench
