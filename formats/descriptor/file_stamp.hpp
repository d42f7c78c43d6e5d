// Tells whether a file or a folder may have changed, without reading it.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <string>
#include <tuple>

namespace qj {

class FileStamp {
 public:
  FileStamp() = default;

  // Take it before reading. It follows symbolic links.
  explicit FileStamp(const std::string& path) {
    using namespace std::chrono_literals;
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    struct stat status = {};
    exists_ = stat(path.c_str(), &status) == 0;
    is_regular_ = S_ISREG(status.st_mode);
    identity_ = {status.st_dev, status.st_ino};
    size_ = status.st_size;
    changed_ = std::chrono::seconds(status.st_ctim.tv_sec) +
               std::chrono::nanoseconds(status.st_ctim.tv_nsec);
    // A second change within one tick of the file system's clock would get the same time.
    const std::chrono::nanoseconds tick = status.st_ctim.tv_nsec == 0 ? 2000ms : 20ms;
    is_settled_ = std::chrono::abs(now - changed_) > tick;
  }

  // Whether what was read after `earlier` was taken is still there.
  bool confirms(const FileStamp& earlier) const {
    return earlier.is_settled_ && std::tie(identity_, size_, changed_) ==
                                      std::tie(earlier.identity_, earlier.size_, earlier.changed_);
  }

  using Identity = std::pair<dev_t, ino_t>;
  Identity identity() const { return identity_; }
  bool exists() const { return exists_; }
  bool is_regular() const { return is_regular_; }

 private:
  Identity identity_;
  off_t size_ = 0;
  std::chrono::nanoseconds changed_{};
  bool exists_ = false;
  bool is_regular_ = false;
  bool is_settled_ = false;
};

}  // namespace qj
