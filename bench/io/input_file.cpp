#include "io/input_file.hpp"

#include <fstream>
#include <iterator>
#include <vector>

#include "io/terminal.hpp"
#include "runtime/system/files.hpp"

namespace jitbench {

InputFile open_input(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::is_fifo(path, ignored)) {
    const auto file = std::make_shared<qj::MappedFile>(path);
    return {std::as_bytes(file->bytes()), file};
  }
  std::ifstream pipe(path, std::ios::binary);
  if (!pipe) fail("cannot read the pipe {}", path.string());
  const auto bytes = std::make_shared<std::vector<char>>(std::istreambuf_iterator<char>(pipe),
                                                         std::istreambuf_iterator<char>());
  return {std::as_bytes(std::span(*bytes)), bytes};
}

}  // namespace jitbench
