#include "runtime/convert/plan_header.hpp"

#include <quantjit/quantjit.h>

#include <algorithm>

#include "formats/descriptor/catalog.hpp"
#include "formats/error.hpp"
#include "runtime/files/gguf/header_writer.hpp"
#include "runtime/files/gguf/missing_steps.hpp"

namespace qj {
namespace {

constexpr std::uint32_t kQuantizationVersion = 2;
constexpr std::uint32_t kF32Type = 0;
// Keys that describe the source's files and types, and would be wrong of the result.
constexpr std::string_view kOutdatedKeys[] = {"split.", "general.file_type",
                                              "general.quantization_version", "quantjit.formats."};
constexpr std::string_view kImportanceKeys = "quantize.imatrix.";

// llama.cpp's numbers for whole files, by their main type: as a small, medium and large mix.
const std::map<std::int64_t, std::vector<std::uint32_t>> kFileTypes = {
    {0, {0}},   {1, {1}},       {2, {2}},           {3, {3}},       {6, {8}},       {7, {9}},
    {8, {7}},   {10, {21, 10}}, {11, {11, 12, 13}}, {12, {14, 15}}, {13, {16, 17}}, {14, {18}},
    {20, {25}}, {23, {30}},     {30, {32}},         {34, {36}},     {35, {37}},     {39, {38}},
    {40, {39}}, {41, {40}},     {42, {41}},         {43, {42}}};

// Gives each format its id, and lists those that have no public one.
class TypeIds {
 public:
  std::uint32_t of(const PlannedTensor& tensor) {
    if (!tensor.choice.format) return tensor.source->record.type;
    const Format& format = *tensor.choice.format;
    const auto [known, is_new] = ids_.try_emplace(format.content_hash, public_gguf_type(format));
    if (known->second >= 0) return known->second;
    if (descriptors.size() == QJ_GGUF_MOST_CARRIED_FORMATS) {
      fail(Fault::argument, "a model can carry {} formats of its own; use fewer",
           QJ_GGUF_MOST_CARRIED_FORMATS);
    }
    descriptors.push_back(format.descriptor);
    return known->second = QJ_GGUF_FIRST_CARRIED_TYPE + std::ssize(descriptors) - 1;
  }

  std::vector<std::string> descriptors;

 private:
  std::map<std::uint64_t, std::int64_t> ids_;  // by fingerprint
};

std::optional<std::uint32_t> file_type(const Recipe& recipe,
                                       const std::map<std::uint32_t, std::uint64_t>& weights) {
  if (weights.empty()) return {};
  const Mix mix = recipe.settled_mix();
  const auto most = std::ranges::max_element(weights, {}, [](auto& entry) { return entry.second; });
  const bool is_mixed = mix != Mix::pure && recipe.format;
  const auto found = kFileTypes.find(is_mixed ? public_gguf_type(*recipe.format) : most->first);
  if (found == kFileTypes.end()) return {};
  const std::size_t size = mix == Mix::large ? 2 : mix == Mix::medium ? 1 : 0;
  return found->second[std::min(size, found->second.size() - 1)];
}

}  // namespace

void add_header(Plan& plan, const Recipe& recipe, const std::filesystem::path& importance) {
  const GgufMetadata& metadata = plan.model->metadata();
  if (const GgufKey* key = metadata.find("general.alignment"))
    plan.alignment = metadata.value(*key, 0).integer;
  GgufHeaderWriter header(plan.alignment);
  TypeIds ids;
  std::map<std::uint32_t, std::uint64_t> weights;  // by type
  for (const PlannedTensor& tensor : plan.tensors) {
    const GgufRecord& record = tensor.source->record;
    header.add_tensor(record.name, record.sizes, ids.of(tensor), tensor.bytes);
    weights[ids.of(tensor)] += tensor.weights;
    if (!tensor.choice.has_factor) continue;
    header.add_tensor(scale_name_of(record.name), {&record.experts, 1}, kF32Type,
                      record.experts * sizeof(float));
  }

  for (const GgufKey& key : metadata.keys()) {
    const auto starts = [&](std::string_view start) { return key.name.starts_with(start); };
    if (std::ranges::none_of(kOutdatedKeys, starts) &&
        (importance.empty() || !starts(kImportanceKeys)))
      header.copy_key(key);
  }
  header.add_number("general.quantization_version", kQuantizationVersion);
  if (const auto type = file_type(recipe, weights)) header.add_number("general.file_type", *type);
  if (!importance.empty())
    header.add_string("quantize.imatrix.file", importance.filename().string());
  plan.carries_formats = !ids.descriptors.empty();
  if (plan.carries_formats) header.add_strings(QJ_GGUF_FORMATS_KEY, ids.descriptors);
  plan.header = header.bytes();
  plan.bytes = plan.header.size() + header.data_bytes();
}

}  // namespace qj
