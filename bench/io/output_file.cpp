#include "io/output_file.hpp"

#include <sstream>

#include <random>
#include "io/terminal.hpp"
#include "runtime/system/environment.hpp"

namespace jitbench {
namespace {

namespace fs = std::filesystem;

bool would_be_read_as_descriptor(const fs::path& path) {
  if (!qj::equal_ignoring_case(path.extension().string(), ".toml")) return false;
  std::istringstream folders(qj::environment_variable("QUANTJIT_FORMAT_PATH"));
  std::error_code ignored;
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (fs::equivalent(fs::absolute(path).parent_path(), folder, ignored)) return true;
  }
  return false;
}

template <class Step>
void write_to(const fs::path& path, Step step) {
  try {
    step();
  } catch (const std::system_error& error) {
    fail("cannot write {}: {}", path.string(), error.code().message());
  }
}

}  // namespace

void refuse_to_overwrite(const fs::path& output, const std::vector<fs::path>& inputs) {
  if (would_be_read_as_descriptor(output)) {
    fail(
        "the output {} lies on QUANTJIT_FORMAT_PATH, where it is also an input; choose another "
        "folder",
        output.string());
  }
  for (const fs::path& input : inputs) {
    if (std::error_code ignored; !fs::equivalent(output, input, ignored)) continue;
    fail("the output {} is also the input {}; choose another path", output.string(),
         input.string());
  }
}

OutputFile::OutputFile(fs::path path, const std::vector<fs::path>& inputs)
    : path_(std::move(path)) {
  refuse_to_overwrite(path_, inputs);
  if (const char* profile = std::getenv("QUANTJIT_PROFILE")) refuse_to_overwrite(path_, {profile});
  const std::string temporary = fmt::format(".jitbench-{:08x}.part", std::random_device()());
  write_to(path_, [&] { file_.emplace(path_, temporary, qj::ReplacingFile::Signals::are_caught); });
}

void OutputFile::write(std::span<const std::byte> bytes) {
  write_to(path_, [&] { file_->write(bytes); });
}

void OutputFile::commit() {
  write_to(path_, [&] { file_->commit(); });
}

}  // namespace jitbench
