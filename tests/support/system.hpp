// Files, environment variables and child processes.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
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

// Lets this process map only so many more bytes.
void limit_address_space(std::uint64_t more);

// Runs `action` in a forked child, and tells whether it returned true.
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
  ScopedVariable(const char* name, const std::string& value);
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace test
