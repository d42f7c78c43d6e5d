#include "runtime/convert/importance.hpp"

#include <cstring>
#include <utility>

#include "formats/error.hpp"
#include "runtime/files/gguf/model.hpp"
#include "runtime/system/files.hpp"

namespace qj {
namespace {

[[noreturn]] void reject_importance(const std::filesystem::path& path) {
  fail(Fault::file, "{} is no importance matrix, or is cut short; make one with llama-imatrix",
       path.string());
}

Importance read_gguf_form(const std::filesystem::path& path) {
  constexpr std::string_view kSums = ".in_sum2";
  const GgufModel file(path, {});
  Importance importance;
  for (const GgufTensor& tensor : file.tensors()) {
    const GgufRecord& record = tensor.record;
    if (!record.name.ends_with(kSums)) continue;
    const Weights sums = file.weights(record.name);
    auto& values = importance[record.name.substr(0, record.name.size() - kSums.size())];
    values.resize(record.experts * record.out * record.in);
    sums.dequantize(values);
  }
  return importance;
}

// A count of entries, each with a name, a count of calls and a list of floats.
Importance read_older_form(const std::filesystem::path& path, std::span<const std::uint8_t> rest) {
  const auto take = [&](std::uint64_t size) {
    if (size > rest.size()) reject_importance(path);
    return std::exchange(rest, rest.subspan(size)).data();
  };
  const auto count = [&] {
    std::uint32_t number = 0;
    std::memcpy(&number, take(sizeof number), sizeof number);
    return std::uint64_t{number};
  };
  Importance importance;
  for (std::uint64_t entries = count(); entries > 0; --entries) {
    const std::uint64_t name_bytes = count();
    const std::string name(reinterpret_cast<const char*>(take(name_bytes)), name_bytes);
    count();
    const std::uint64_t bytes = sizeof(float) * count();
    if (bytes == 0) reject_importance(path);
    const std::uint8_t* stored = take(bytes);
    std::vector<float>& values = importance[name];
    values.resize(bytes / sizeof(float));
    std::memcpy(values.data(), stored, bytes);
  }
  return importance;
}

}  // namespace

Importance read_importance(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()),
                              file.bytes().size());
  Importance importance =
      text.starts_with("GGUF") ? read_gguf_form(path) : read_older_form(path, file.bytes());
  if (importance.empty()) reject_importance(path);
  return importance;
}

}  // namespace qj
