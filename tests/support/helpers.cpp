#include "support/helpers.hpp"

#include <algorithm>
#include <cstdlib>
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

boost::test_tools::assertion_result unsanitized(boost::unit_test::test_unit_id /*unit*/) {
  boost::test_tools::assertion_result result(!sanitized());
  result.message() << "a sanitizer needs more stack and memory than this test leaves";
  return result;
}

boost::test_tools::assertion_result makes_links(boost::unit_test::test_unit_id /*unit*/) {
  const TemporaryFolder folder;
  std::error_code error;
  std::filesystem::create_symlink("gone", folder / "link", error);
  boost::test_tools::assertion_result result(!error);
  result.message() << "no symbolic link can be made here";
  return result;
}

bool sanitized() { return std::getenv("QUANTJIT_TEST_SANITIZED") != nullptr; }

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

}  // namespace test
