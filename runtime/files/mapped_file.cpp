#include "runtime/files/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "formats/error.hpp"

namespace qj {

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status = {};
  std::string problem;
  if (file < 0 || fstat(file, &status) != 0) {
    problem = std::generic_category().message(errno);
  } else if (!S_ISREG(status.st_mode)) {
    problem = "it is a folder, a pipe or a device; name a regular file";
  } else if (status.st_size != 0) {
    size_ = status.st_size;
    data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file, 0);
    if (data_ == MAP_FAILED) problem = std::generic_category().message(errno);
  }
  if (file >= 0) close(file);
  if (!problem.empty()) fail(Fault::file, "cannot read '{}': {}", path.string(), problem);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace qj
