#include "runtime/system/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <cerrno>
#include "formats/error.hpp"
#include "runtime/system/linux/errors.hpp"

namespace qj {
namespace {

Guard closer_of(int file) {
  return {nullptr, [file](const void*) { close(file); }};
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  const auto refuse = [&](const std::string& cause) {
    fail(Fault::file, "cannot read '{}': {}", path.string(), cause);
  };
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status = {};
  if (file < 0) refuse(std::generic_category().message(errno));
  const Guard closer = closer_of(file);
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode))
    refuse("it is a folder, a pipe or a device; name a regular file");
  const std::size_t size = status.st_size;
  if (size == 0) return;
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (data == MAP_FAILED) refuse(std::generic_category().message(errno));
  mapping_ = {data, [size](void* start) { munmap(start, size); }};
  bytes_ = {static_cast<const std::uint8_t*>(data), size};
}

FileInMemory::FileInMemory(std::span<const std::uint8_t> start, std::uint64_t size) {
  constexpr const char* kFailure = "cannot make a file in memory";
  const int file = memfd_create("quantjit", MFD_CLOEXEC);
  check_call(file >= 0, kFailure);
  file_ = closer_of(file);
  check_call(write(file, start.data(), start.size()) == std::ssize(start) &&
                 ftruncate(file, static_cast<off_t>(size)) == 0,
             kFailure);
  path_ = fmt::format("/proc/self/fd/{}", file);
}

FileStamp::FileStamp(const std::string& path) {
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

std::optional<std::string> read_regular_file(const std::filesystem::path& path, std::size_t most) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  check_call(file >= 0);
  const Guard closer = closer_of(file);
  struct stat status = {};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) return {};
  std::string text(most, '\0');
  const ssize_t size = read(file, text.data(), most);
  check_call(size >= 0);
  return text.substr(0, size);
}

void require_writable(const std::filesystem::path& file) {
  check_call(access(file.c_str(), W_OK) == 0);
}

void rename_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::filesystem::rename(from, to);
}

Guard lock_folder(const std::filesystem::path& folder) {
  const int file = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  check_call(file >= 0);
  Guard closer = closer_of(file);
  while (flock(file, LOCK_EX) != 0) check_call(errno == EINTR);
  return closer;
}

void append_to_perf_map(std::string_view lines) {
  // perf dictates the path. Anyone can put a link there, so none is followed.
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  const std::string failure = "cannot write " + path;
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
  check_call(file >= 0, failure.c_str());
  const Guard closer = closer_of(file);
  check_call(write(file, lines.data(), lines.size()) == std::ssize(lines), failure.c_str());
}

}  // namespace qj
