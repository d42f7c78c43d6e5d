#include "io/output_file.hpp"

#include <random>
#include "io/terminal.hpp"
#include "runtime/system/environment.hpp"
#include "runtime/system/paths.hpp"

namespace jitbench {
namespace {

namespace fs = std::filesystem;

bool are_one_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(qj::openable(a), qj::openable(b), ignored);
}

bool would_be_read_as_descriptor(const fs::path& path) {
  if (!qj::equal_ignoring_case(path.extension().string(), ".toml")) return false;
  for (const std::string& folder : qj::folders_in_variable("QUANTJIT_FORMAT_PATH")) {
    if (are_one_file(path.parent_path() / ".", folder)) return true;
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
    if (!are_one_file(output, input)) continue;
    fail("the output {} is also the input {}; choose another path", output.string(),
         input.string());
  }
}

OutputFile::OutputFile(fs::path path, const std::vector<fs::path>& inputs)
    : path_(std::move(path)) {
  refuse_to_overwrite(path_, inputs);
  refuse_to_overwrite(path_, {qj::environment_variable("QUANTJIT_PROFILE")});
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
