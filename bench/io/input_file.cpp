#include "io/input_file.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <vector>

#include "io/terminal.hpp"

namespace jitbench {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path) {
  const char* cause = std::strerror(errno);
  fail("cannot read {}: {}", path.string(), cause);
}

InputFile read_pipe(std::FILE* pipe, const std::filesystem::path& path) {
  const auto bytes = std::make_shared<std::vector<std::byte>>();
  std::array<std::byte, 65536> chunk;
  while (const std::size_t size = std::fread(chunk.data(), 1, chunk.size(), pipe)) {
    bytes->insert(bytes->end(), chunk.begin(), chunk.begin() + size);
  }
  if (std::ferror(pipe) != 0) fail_to_read(path);
  return {*bytes, bytes};
}

}  // namespace

InputFile open_input(const std::filesystem::path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  struct stat status {};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail_to_read(path);
  if (S_ISFIFO(status.st_mode)) return read_pipe(file.get(), path);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a file or a pipe", path.string());

  const std::size_t size = status.st_size;
  if (size == 0) return {};
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (data == MAP_FAILED) fail_to_read(path);
  return {{static_cast<const std::byte*>(data), size},
          {data, [size](void* mapping) { munmap(mapping, size); }}};
}

}  // namespace jitbench
