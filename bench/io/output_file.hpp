#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "io/temporary_file.hpp"

namespace jitbench {

// Fails if `output` is one of `inputs`, under any name, or would be read as a descriptor.
void refuse_to_overwrite(const std::filesystem::path& output,
                         const std::vector<std::filesystem::path>& inputs);

// A file that replaces `path` only on commit(). Devices, pipes and /dev/stdout cannot be replaced,
// so they are written straight.
class OutputFile {
 public:
  // Refuses to overwrite `inputs`, and the profile that QUANTJIT_PROFILE names.
  OutputFile(std::filesystem::path path, const std::vector<std::filesystem::path>& inputs);

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path target_;            // `path_` behind its symbolic links
  std::optional<TemporaryFile> temporary_;  // none when writing straight
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace jitbench
