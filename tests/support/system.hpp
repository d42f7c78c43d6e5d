// Files, environment variables and child processes. Each system has a folder for what differs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace test {

using Bytes = std::vector<std::byte>;
using Floats = std::vector<float>;

inline const std::filesystem::path kGoldenFolder = QUANTJIT_SOURCE_DIR "/tests/data/golden";

Bytes read_file(const std::filesystem::path& path);
Floats read_floats(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::span<const std::byte> bytes);
inline void write_text(const std::filesystem::path& path, const std::string& text) {
  write_file(path, std::as_bytes(std::span(text)));
}

enum class Access { none, read, write };
void protect(std::span<std::byte> pages, Access access);

void* allocate_aligned(std::size_t alignment, std::size_t size);
void free_aligned(void* memory);
std::size_t heap_bytes();

struct Footprint {
  Footprint();

  std::int64_t heap_kib = static_cast<std::int64_t>(heap_bytes() >> 10);
  std::int64_t resident_kib = 0;
  int mappings = 0;
  int code_mappings = 0;
  int writable_code_mappings = 0;
};

// Runs `action`, in a forked child where there are such, and tells whether it returned true.
bool holds_in_child(const std::function<bool()>& action);

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::filesystem::path& value);
  ~ScopedVariable();

 private:
  const char* name_;
  std::string before_;  // the library takes empty for unset
};

}  // namespace test
