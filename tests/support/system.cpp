#include "support/system.hpp"

#include <fmt/format.h>

#include <cstring>
#include <fstream>
#include <random>

#include "runtime/system/environment.hpp"
#include "runtime/system/process.hpp"

namespace test {

Bytes read_file(const std::filesystem::path& path) {
  Bytes bytes(std::filesystem::file_size(path));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  return bytes;
}

void write_file(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

Floats read_floats(const std::filesystem::path& path) {
  const Bytes bytes = read_file(path);
  Floats values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

TemporaryFolder::TemporaryFolder() {
  do {
    path_ = std::filesystem::temp_directory_path() /
            fmt::format("quantjit-{:08x}", std::random_device()());
  } while (!std::filesystem::create_directory(path_));
}

TemporaryFolder::~TemporaryFolder() { std::filesystem::remove_all(path_); }

ScopedVariable::ScopedVariable(const char* name, const std::filesystem::path& value)
    : name_(name), before_(qj::environment_variable(name)) {
  qj::set_variable(name, value.string());
}

ScopedVariable::~ScopedVariable() { qj::set_variable(name_, before_); }

}  // namespace test
