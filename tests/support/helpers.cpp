#include "support/helpers.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <random>

namespace test {

const std::vector<Context>& contexts() {
  static const std::vector<Context> all = [] {
    std::vector<Context> found;
    for (const Isa isa : {Isa::scalar, Isa::avx2, Isa::avx_vnni, Isa::avx512, Isa::avx512_vnni}) {
      if (qj_isa_available(static_cast<qj_isa>(isa)) != 0) {
        found.emplace_back(quantjit::ContextOptions{.isa = isa, .threads = 1});
      } else {
        BOOST_TEST_MESSAGE("skipped: this CPU cannot run "
                           << qj_isa_name(static_cast<qj_isa>(isa)));
      }
    }
    return found;
  }();
  return all;
}

boost::test_tools::assertion_result has_avx2(boost::unit_test::test_unit_id /*unit*/) {
  boost::test_tools::assertion_result result(qj_isa_available(QJ_ISA_AVX2) != 0);
  result.message() << "this CPU runs no emitted code";
  return result;
}

bool quick() { return std::getenv("QUANTJIT_TEST_QUICK") != nullptr; }

Floats gaussian(std::size_t count, unsigned seed) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(engine);
  return values;
}

Floats multiply(const Context& context, std::span<const float> x, const AnyWeights& w,
                Activations mode) {
  Floats y(x.size() / w.in() * w.out(), NAN);
  context.matmulWT(x, w, y, mode);
  return y;
}

bool same_bits(std::span<const float> a, std::span<const float> b) {
  return std::ranges::equal(std::as_bytes(a), std::as_bytes(b));
}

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

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  const std::size_t at = text.find(from);
  BOOST_TEST_REQUIRE(at != std::string::npos, "'" << from << "' is not in " << text);
  return text.replace(at, from.size(), to);
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no error";
}

boost::test_tools::assertion_result mentions(const std::string& text, const std::string& part) {
  boost::test_tools::assertion_result result(text.find(part) != std::string::npos);
  result.message() << "'" << part << "' in '" << text << "'";
  return result;
}

bool holds_in_child(const std::function<bool()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    bool held = false;
    error_of([&] { held = action(); });
    _exit(held ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "quantjit-XXXXXX";
  BOOST_TEST_REQUIRE(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() { std::filesystem::remove_all(path_); }

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_);
}

}  // namespace test
