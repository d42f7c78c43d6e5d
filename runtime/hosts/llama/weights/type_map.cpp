#include "weights/type_map.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "foreign/model.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {
namespace {

constexpr std::uint64_t kSampleRows = 16;
// Of a row's largest value. Rotations are summed in different orders.
constexpr float kTolerance = 1e-5F;

// ggml multiplies 16-bit floats as they lie, while we first transpose them and copy x. Whoever asks
// for finer results has put speed second.
TypeMap::BreakEven break_even_of(const TypeTraits& traits, Activations mode) {
  const bool wants_speed = mode == Activations::i8 || mode == Activations::automatic;
  if (traits.block_weights > 1 || traits.block_bytes != 2 || !wants_speed) return {};
  return {.rows = 64, .outputs = 256};
}

bool decodes_alike(const AnyWeights& sample, const TypeTraits& traits) {
  std::vector<float> theirs(sample.in());
  const std::size_t row_bytes = sample.bytes().size() / sample.out();
  for (std::uint64_t row = 0; row < sample.out(); ++row) {
    traits.to_float(&sample.bytes()[row * row_bytes], theirs.data(), std::ssize(theirs));
    const std::vector<float> ours = sample.rows(row, 1).dequantize();
    const auto [low, high] = std::ranges::minmax(ours);
    const float allowed = kTolerance * std::max(-low, high);
    if (!std::ranges::equal(ours, theirs,
                            [&](float a, float b) { return std::abs(a - b) <= allowed; })) {
      return false;
    }
  }
  return true;
}

}  // namespace

const TypeMap::Match& TypeMap::match(const Tensor& tensor) {
  static const Match& cut_short = *new Match{.problem = "its rows end inside a rotation"};
  static const Match& small = *new Match{.problem = "ggml is faster on small matrices of floats"};
  static const Match& large = *new Match{.problem = "f32 is not quantized"};
  // Such as a router, which would otherwise cut a graph in two.
  constexpr std::int64_t kMostF32Weights = 4 << 20;
  if (tensor.type == kF32Type && (!fuses_ || tensor.size() > kMostF32Weights)) return large;
  const Match& found = matches_.get(tensor.type, [&] { return examine(tensor.type); });
  if (tensor.counts[1] < found.break_even.outputs) return small;
  return !found.format || tensor.counts[0] % found.in_multiple == 0 ? found : cut_short;
}

std::optional<Format> TypeMap::format_of(const Tensor& tensor) {
  if (is_foreign(&tensor)) return model_of(tensor).format(tensor.label());
  return match(tensor).format;
}

std::uint64_t TypeMap::bytes_of(const Tensor& tensor) const {
  if (!is_foreign(&tensor)) return host_.bytes_of(tensor);
  return model_of(tensor).format(tensor.label()).packed_size(Order::row_major, shape_of(tensor));
}

void TypeMap::warn_if_slow(const Format& format) {
  const std::scoped_lock lock(mutex_);
  try {
    if (tried_formats_.insert(format.info().fingerprint).second) require_kernels(format);
  } catch (const std::exception& error) {
    report_.warn(fmt::format("{} is slow, because {}", format.name(), error.what()));
  }
}

bool TypeMap::runs_on_amx(const Format& format) const {
  constexpr std::uint64_t kPromptRows = 512;  // as llama.cpp cuts a prompt by default
  if (context_.info().isa != QJ_ISA_AMX) return false;
  const AnyWeights sample =
      AnyWeights::random(format, Order::panel, {kSampleRows, format.info().in_multiple}, 1);
  return context_.kernel(sample, kPromptRows, mode_).amx != 0;
}

TypeMap::Match TypeMap::examine(int type) {
  std::string name = fmt::format("type {}", type);
  try {
    const TypeTraits& traits = host_.traits_of(type);
    name = traits.name;
    if (traits.to_float == nullptr && type != kF32Type)
      return {.problem = name + " is not quantized"};
    const Format format = verified_format(traits);
    require_kernels(format);
    return {.format = format,
            .block_weights = traits.block_weights,
            .in_multiple = static_cast<std::int64_t>(format.info().in_multiple),
            .break_even = break_even_of(traits, mode_)};
  } catch (const std::exception& error) {
    Match match = {.problem = fmt::format("{} stays with ggml, because {}", name, error.what())};
    report_.warn(match.problem);
    return match;
  }
}

const TypeMap::CacheType& TypeMap::cache_type(int type) {
  const auto& answer = cache_types_.get(type, [&] { return examine_for_cache(type); });
  if (const auto* problem = std::get_if<std::string>(&answer)) throw std::runtime_error(*problem);
  return std::get<CacheType>(answer);
}

TypeMap::CacheTypeOrProblem TypeMap::examine_for_cache(int type) const {
  const TypeTraits& traits = host_.traits_of(type);
  try {
    return CacheType{verified_format(traits), static_cast<std::uint64_t>(traits.block_weights),
                     traits.block_bytes};
  } catch (const std::exception& error) {
    return fmt::format("the cache is in {}, and {}", traits.name, error.what());
  }
}

// Forks reuse ids and names, so the host's own decoder has the last word.
Format TypeMap::verified_format(const TypeTraits& traits) const {
  const Format format = [&] {
    try {
      return Format::find(traits.name);
    } catch (const Error& error) {
      if (error.status() != QJ_ERROR_NOT_FOUND) throw;
      throw std::runtime_error("no descriptor has that name; put one on QUANTJIT_FORMAT_PATH");
    }
  }();
  if (&traits == &host_.traits_of(kF32Type)) return format;  // ggml has no decoder for it
  const qj_format_info info = format.info();
  if (info.block_weights != traits.block_weights || info.block_bytes != traits.block_bytes ||
      info.row_header_bytes != 0) {
    throw std::runtime_error(fmt::format(
        "its blocks there hold {} weights in {} bytes, and the descriptor's hold {} in {}{}",
        traits.block_weights, traits.block_bytes, info.block_weights, info.block_bytes,
        info.row_header_bytes != 0 ? " after a row header" : ""));
  }
  const AnyWeights sample =
      AnyWeights::random(format, Order::row_major, {kSampleRows, 2 * info.in_multiple}, 1);
  if (traits.to_float == nullptr || !decodes_alike(sample, traits)) {
    throw std::runtime_error("ggml and the descriptor of that name decode it differently");
  }
  return format;
}

void TypeMap::require_kernels(const Format& format) const {
  const AnyWeights sample =
      AnyWeights::random(format, Order::row_major, {kSampleRows, format.info().in_multiple}, 1);
  const qj_kernel_info kernel = context_.kernel(sample, 1, mode_);
  if (kernel.isa != context_.info().isa)
    throw std::runtime_error(fmt::format("it would be {}", kernel.reason));
}

}  // namespace quantjit::llama
