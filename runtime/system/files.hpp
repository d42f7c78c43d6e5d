// What the standard library cannot do with files.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include "runtime/system/signals.hpp"

namespace qj {

class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  std::span<const std::uint8_t> bytes() const { return bytes_; }
  std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()};
  }

 private:
  std::span<const std::uint8_t> bytes_;
  Guard mapping_;
};

// A file that starts with `start` and goes on in zeros, which take no memory.
class FileInMemory {
 public:
  FileInMemory(std::span<const std::uint8_t> start, std::uint64_t size);
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  Guard file_;
};

// Tells whether a file or a folder may have changed, without reading it.
class FileStamp {
 public:
  FileStamp() = default;
  // Take it before reading. It follows symbolic links.
  explicit FileStamp(const std::string& path);

  // Whether what was read after `earlier` was taken is still there.
  bool confirms(const FileStamp& earlier) const {
    return earlier.is_settled_ && std::tie(identity_, size_, changed_) ==
                                      std::tie(earlier.identity_, earlier.size_, earlier.changed_);
  }

  using Identity = std::pair<std::uint64_t, std::uint64_t>;
  Identity identity() const { return identity_; }
  bool exists() const { return exists_; }
  bool is_regular() const { return is_regular_; }

 private:
  Identity identity_;
  std::int64_t size_ = 0;
  std::chrono::nanoseconds changed_{};
  bool exists_ = false;
  bool is_regular_ = false;
  bool is_settled_ = false;
};

// The rest throw std::system_error.

// Its first bytes, even while another process replaces it; nothing if it is no regular file.
std::optional<std::string> read_regular_file(const std::filesystem::path& path, std::size_t most);
void require_writable(const std::filesystem::path& file);
// `to` must not exist. It waits a moment for a virus scanner to let go of a new file.
void rename_file(const std::filesystem::path& from, const std::filesystem::path& to);
// Waits until no other process has the lock.
[[nodiscard]] Guard lock_folder(const std::filesystem::path& folder);
// Adds lines to the file from which a profiler learns the names of generated code.
void append_to_perf_map(std::string_view lines);

}  // namespace qj
