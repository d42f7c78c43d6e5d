#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace jitbench {

struct InputFile {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;  // keeps `bytes` valid
};

// Maps a regular file read-only, or reads a pipe to its end.
InputFile open_input(const std::filesystem::path& path);

}  // namespace jitbench
