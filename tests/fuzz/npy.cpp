#include "io/npy.hpp"

#include "fuzzing.hpp"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const jitbench::Array array = jitbench::parse_npy(std::as_bytes(std::span(data, size)));
    fuzzing::require(array.values.size() == jitbench::element_count(array.shape),
                     "values are missing");
  } catch (const std::runtime_error& error) {
    fuzzing::require(*error.what() != '\0', "a refusal has no reason");
  }
  return 0;
}
