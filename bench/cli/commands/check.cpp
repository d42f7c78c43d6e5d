#include <algorithm>
#include <cstring>

#include "authoring/diagnosis.hpp"
#include "authoring/element.hpp"
#include "cli/commands/authoring.hpp"
#include "io/input_file.hpp"
#include "io/npy.hpp"
#include "io/progress.hpp"
#include "io/terminal.hpp"
#include "verify/contexts.hpp"
#include "verify/cross_check.hpp"

namespace jitbench {
namespace {

Array read_values(const std::filesystem::path& path) {
  if (path.extension() == ".npy") return read_npy(path);
  const InputFile file = open_input(path);
  if (file.bytes.size() % sizeof(float) != 0) {
    fail("{} has {} bytes, which is no whole number of float32 values; save them as '<f4' or .npy",
         path.string(), file.bytes.size());
  }
  std::vector<float> values(file.bytes.size() / sizeof(float));
  std::ranges::copy(file.bytes, std::as_writable_bytes(std::span(values)).begin());
  return {{values.size()}, std::move(values)};
}

quantjit::Shape shape_of(const Array& expected, const CheckOptions& options) {
  const std::uint64_t count = expected.values.size();
  if (count == 0) fail("{} holds no values; decode at least one block", options.expect.string());
  std::uint64_t k = expected.shape.empty() ? 1 : expected.shape.back();
  if (options.n != 0) k = std::max<std::uint64_t>(1, count / options.n);
  if (options.k != 0) k = options.k;
  const std::uint64_t n = options.n != 0 ? options.n : count / k;
  if (n * k != count) {
    fail("{} holds {} values, not {} x {}; check --n and --k", options.expect.string(), count, n,
         k);
  }
  return {.out = n, .in = k};
}

void print_cause(const std::string& cause) {
  if (!cause.empty()) print_text(fmt::format("Likely cause: {}\n", cause));
}

void print_mismatch(const Reading& reading, const std::vector<float>& decoded,
                    const Reference& reference, std::size_t first) {
  std::size_t wrong = 0;
  for (std::size_t i = first; i < decoded.size(); ++i) {
    wrong += reference.accepts(i, decoded[i]) ? 0 : 1;
  }
  const std::uint64_t k = reading.shape.in;
  print_line(fmt::format("{} of {} values differ by more than {}", wrong, decoded.size(),
                         Reference::tolerance_text(reading.format)));
  print_line(
      fmt::format("The first is row {}, element {}: expected {}, but the descriptor gives {}",
                  first / k, first % k, reference.values()[first], decoded[first]));

  const Diagnosis diagnosis(reading, decoded, reference);
  const std::size_t culprit = diagnosis.first_wrong_before_transform().value_or(first);
  const std::size_t shown = culprit / k == first / k ? culprit : first;
  const AnyWeights row = reading.weights().rows(shown / k, 1).prepack(Order::row_major);
  print_line();
  print_element(reading.format, shown % k, row.bytes());
  print_line();
  const std::string cause = diagnosis.likely_cause();
  print_cause(cause);
  if (cause.empty()) {
    print_line("No simple cause fits. Compare these bits and values with what your decoder reads.");
  }
}

void check_values(const Reading& reading, const Reference& reference) {
  if (const std::string problem = reading.problem(); !problem.empty()) {
    print_cause(diagnose_reading(reading, reference));
    fail("{}", problem);
  }
  const std::vector<float> decoded = reading.weights().dequantize();
  if (const auto first = reference.first_mismatch(decoded)) {
    print_mismatch(reading, decoded, reference, *first);
    fail("{} does not decode these blocks to the expected values", reading.format.name());
  }
  const bool identical =
      std::memcmp(decoded.data(), reference.values().data(), decoded.size() * sizeof(float)) == 0;
  print_line(fmt::format(
      "Values: all {} match {}", decoded.size(),
      identical ? "bit for bit" : "within " + Reference::tolerance_text(reading.format)));
}

// Only random weights, because a test file's extreme scales may overflow a product.
void check_kernels(const Format& format, const quantjit::ContextOptions& context) {
  const CrossCheck cross_check(create_contexts(context, /*with_scalar=*/false));
  const Progress progress("checking kernels");
  const Verdict verdict = cross_check.check(format);
  print_line("Kernels: " + verdict.summary());
  verdict.require_success();
}

}  // namespace

void run(const CheckOptions& options) {
  const Format format = find_format(options.format);
  const InputFile blocks = open_input(options.blocks);
  Array expected = read_values(options.expect);
  const Reading reading{format, blocks.bytes, options.order, shape_of(expected, options)};
  print_line(fmt::format("Reading {} x {} {} weights in {} order", reading.shape.out,
                         reading.shape.in, format.name(), name_of(reading.order)));
  check_values(reading, Reference::for_format(format, std::move(expected.values)));
  check_kernels(format, options.context);
}

}  // namespace jitbench
