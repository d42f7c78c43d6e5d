#include "foreign/model.hpp"

#include <fmt/format.h>

#include <cmath>

#include "foreign/memory.hpp"
#include "report.hpp"
#include "runtime/system/pages.hpp"
#include "settings.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {
namespace {

// The ids of TurboQuant's weights have moved between its releases.
constexpr std::array<std::pair<std::int64_t, const char*>, 4> kForkTypes = {
    {{44, "tq3_1s"}, {45, "tq3_1s"}, {45, "tq4_1s"}, {46, "tq4_1s"}}};
constexpr std::uint64_t kMostPadding = 32;
constexpr std::uint64_t kSampledWeights = 1 << 16;
constexpr float kLargestPlausibleWeight = 1000;

// The host itself applies any factor or rotation that belongs to the blocks.
std::string stored_name(std::string_view tensor) { return fmt::format("{}:stored", tensor); }

// Bytes of another format of the same size would give scales all over the range of f16.
bool is_plausible(const Format& format, const qj_tensor_info& tensor) {
  if (tensor.in == 0 || tensor.in % format.info().in_multiple != 0) return false;
  const Shape shape = {tensor.out, tensor.in, tensor.experts};
  const std::uint64_t size = format.packed_size(Order::row_major, shape);
  if (size == 0 || size > tensor.size || tensor.size - size >= kMostPadding) return false;
  const std::vector<float> sample =
      view_of(format, Order::row_major, shape, static_cast<const std::byte*>(tensor.data))
          .expert(0)
          .rows(0, std::min(tensor.out, 1 + kSampledWeights / tensor.in))
          .dequantize();
  return std::ranges::all_of(sample, [](float w) { return std::abs(w) < kLargestPlausibleWeight; });
}

Gguf open_with_fork_types(const std::string& path) {
  TypeChoices choices = type_choices();
  Gguf file(path, choices);
  const std::size_t given = choices.size();
  const auto tensors = file.tensors();
  for (const auto& [id, name] : kForkTypes) {
    const auto is_unresolved = [id = id](const qj_tensor_info& tensor) {
      return tensor.gguf_type == id && tensor.problem != nullptr;
    };
    const auto first = std::ranges::find_if(tensors, is_unresolved);
    if (first == tensors.end() ||
        std::ranges::count(choices, id, &TypeChoices::value_type::first) != 0)
      continue;
    const Format format = Format::find(name);
    if (!is_plausible(format, *first)) continue;
    choices.emplace_back(id, format);
    say(
        fmt::format("reading type {0} as TurboQuant's {1}, whose size and scales it has; "
                    "QUANTJIT_TYPES={0}=FORMAT chooses another",
                    id, name));
  }
  return choices.size() == given ? file : Gguf(path, choices);
}

}  // namespace

ForeignModel::ForeignModel(const std::string& path) : file_(open_with_fork_types(path)) {
  for (const qj_tensor_info& tensor : file_.tensors()) tensors_.emplace(tensor.name, tensor);
}

std::shared_ptr<const ForeignModel>& ForeignModel::loading() {
  thread_local std::shared_ptr<const ForeignModel> model;
  return model;
}

void ForeignModel::end_load() {
  loading().reset();
  forget_residents();
}

bool ForeignModel::has_part(const std::string& path) const {
  return std::ranges::count(file_.part_paths(), std::filesystem::path(path)) != 0;
}

const qj_tensor_info& ForeignModel::info(std::string_view tensor) const {
  const auto found = tensors_.find(tensor);
  if (found == tensors_.end())
    throw std::runtime_error(fmt::format("the model has no tensor {}", tensor));
  return found->second;
}

Format ForeignModel::format(std::string_view tensor) const {
  try {
    return file_.format(stored_name(tensor));
  } catch (const Error& error) {
    if (error.status() != QJ_ERROR_UNSUPPORTED) throw;
    const std::string_view problem = info(tensor).problem;
    const bool offers_choice = problem.find("--type") != std::string_view::npos;
    throw std::runtime_error(fmt::format(
        "tensor {} cannot be read: {}{}", tensor, problem,
        offers_choice ? fmt::format(". Here, set QUANTJIT_TYPES={}=FORMAT", info(tensor).gguf_type)
                      : ""));
  }
}

AnyWeights ForeignModel::weights(const Tensor& tensor) const {
  const qj_tensor_info& stored = info(tensor.label());
  const Shape shape = shape_of(tensor);
  if (shape.in != stored.in || shape.out * shape.experts != stored.out * stored.experts) {
    throw std::runtime_error(fmt::format("llama.cpp gives {} rows of another length; {}",
                                         tensor.label(), kQuantizeAgain));
  }
  return file_.weights(stored_name(tensor.label()));
}

void ForeignModel::release(const Tensor& tensor) const {
  const qj_tensor_info& stored = info(tensor.label());
  qj::release_mapped_pages({static_cast<const std::byte*>(stored.data), stored.size});
}

const ForeignModel& model_of(const Tensor& tensor) {
  if (const auto& model = ForeignModel::loading()) return *model;
  throw std::runtime_error(
      fmt::format("{} has a type that ggml has retired, or was not opened on this thread; "
                  "get another file of the model",
                  tensor.label()));
}

}  // namespace quantjit::llama
