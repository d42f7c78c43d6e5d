#include "runtime/files/checkpoint/checkpoint.hpp"

#include <algorithm>
#include <numeric>

#include "formats/descriptor/catalog.hpp"
#include "formats/descriptor/descriptor.hpp"
#include "formats/error.hpp"
#include "formats/layout/repack.hpp"
#include "runtime/files/checkpoint/importer.hpp"
#include "runtime/system/files.hpp"
#include "runtime/system/pages.hpp"

namespace qj {
namespace {

constexpr std::size_t kMostCheckpointFormats = 256;
constexpr std::int64_t kRowsBetweenReleases = 4096;
constexpr std::array<std::string_view, 3> kPlainFloats = {"f32", "f16", "bf16"};

// The arrays whose names start with `prefix`.
auto arrays_under(const StoredArrays& arrays, const std::string& prefix) {
  auto last = arrays.lower_bound(prefix);
  const auto first = last;
  while (last != arrays.end() && last->first.starts_with(prefix)) ++last;
  return std::pair(first, last);
}

}  // namespace

std::uint64_t CheckpointTensor::experts() const {
  return sizes.size() < 3
             ? 1
             : std::accumulate(sizes.begin() + 2, sizes.end(), std::uint64_t{1}, std::multiplies());
}

Checkpoint::Checkpoint(const std::filesystem::path& path)
    : origin_(path.string()), files_(path), config_(files_), paths_(files_.paths) {
  if (!config_.path.empty()) paths_.push_back(config_.path);
  if (!config_.general.empty()) schemes_ = all_schemes();
  for (const auto& [prefix, readings] : find_layers()) add_layer(prefix, readings);
  for (const auto& [name, array] : files_.arrays) {
    if (!claimed_.contains(name)) add_array(array);
  }
  std::ranges::sort(tensors_, {}, &CheckpointTensor::name);
}

Checkpoint::Reading Checkpoint::reading_of(const Options& options) const {
  const auto scheme = std::ranges::find_if(
      schemes_, [&](const Scheme& one) { return !one.is_alternative && options.meet(one.when); });
  if (scheme != schemes_.end()) {
    scheme->check(options, config_.path);
    return {&*scheme, &options};
  }
  Choices deciding;
  std::string broken;
  for (const Scheme& other : schemes_) {
    deciding.insert(other.when.begin(), other.when.end());
    if (!other.problem.empty()) broken = ". A broken one is set aside: " + other.problem;
  }
  const std::string described = options.describe(deciding);
  fail(Fault::unsupported,
       "'{}' has {}, for which there is no scheme; use another checkpoint, or add a scheme{}",
       config_.path, described.empty() ? "no quant_method" : described, broken);
}

// By the part that the names of a layer's arrays share.
std::map<std::string, std::vector<Checkpoint::Reading>> Checkpoint::find_layers() const {
  std::map<std::string, std::vector<Reading>> layers;
  const auto add_readers = [&](Reading reading) {
    const std::string suffix =
        Layer::array_name(reading.scheme->arrays.at(reading.scheme->key), *reading.options, "");
    for (const auto& [name, array] : files_.arrays) {
      if (name.ends_with(suffix))
        layers[name.substr(0, name.size() - suffix.size())].push_back(reading);
    }
  };
  for (const Options& options : config_.general) {
    const Reading chosen = reading_of(options);
    add_readers(chosen);
    for (const Scheme& other : schemes_) {
      if (!other.is_alternative || other.name != chosen.scheme->name || !options.meet(other.when))
        continue;
      other.check(options, config_.path);
      add_readers({&other, &options});
    }
  }
  for (const auto& [prefix, options] : config_.by_layer) layers[prefix] = {reading_of(options)};
  return layers;
}

// A config assigns its kinds of layer by the classes of a model, which only a framework knows. So
// the arrays decide, as long as all the kinds that fit them agree.
void Checkpoint::add_layer(const std::string& prefix, std::span<const Reading> readings) {
  CheckpointTensor chosen = {.name = prefix + readings[0].scheme->layer_suffix};
  for (const Reading reading : readings) {
    for (const auto& [name, rule] : reading.scheme->arrays)
      claimed_.insert(Layer::array_name(rule, *reading.options, prefix));
    for (const std::string& suffix : reading.scheme->ignored_arrays)
      claimed_.insert(prefix + suffix);
    try {
      CheckpointTensor tensor = read_layer(prefix, reading);
      if (chosen.format && (chosen.format != tensor.format || chosen.sizes != tensor.sizes)) {
        chosen = {
            .name = chosen.name,
            .problem = "it fits several config_groups; remove all but its own from the config"};
        break;
      }
      chosen = std::move(tensor);
    } catch (const Error& error) {
      if (!chosen.format && chosen.problem.empty()) chosen.problem = error.what();
    }
  }
  claimed_.insert(chosen.name);
  tensors_.push_back(std::move(chosen));
}

CheckpointTensor Checkpoint::read_layer(const std::string& prefix, Reading reading) {
  const Scheme& scheme = *reading.scheme;
  const Layer layer(scheme, *reading.options, files_.arrays, prefix);
  const auto is_own = [&](const StoredArray& array) {
    return std::ranges::any_of(layer.arrays(),
                               [&](const auto& own) { return own.second == &array; });
  };
  for (auto [other, end] = arrays_under(files_.arrays, prefix + "."); other != end; ++other) {
    const std::string suffix = other->first.substr(prefix.size());
    if (suffix == ".bias" || scheme.ignored_arrays.contains(suffix) || is_own(other->second))
      continue;
    fail(Fault::unsupported,
         "the scheme {} does not know its array '{}'; upgrade quantjit, or add a scheme",
         scheme.name, other->first);
  }
  const auto namesake = files_.arrays.find(prefix + scheme.layer_suffix);
  if (namesake != files_.arrays.end() && !is_own(namesake->second))
    fail(Fault::unsupported, "it is stored twice: in {}, and as an array; remove one", scheme.name);
  const std::string descriptor = layer.descriptor();
  if (!formats_.contains(descriptor)) {
    if (formats_.size() == kMostCheckpointFormats)
      fail(Fault::unsupported, "the checkpoint is past quantjit's limit of {} formats",
           kMostCheckpointFormats);
    formats_.emplace(descriptor,
                     parse_descriptor(descriptor, "the descriptor of the scheme " + scheme.name));
  }
  const FormatPtr& format = formats_.at(descriptor);
  const Geometry geometry(*format, Order::row_major, layer.out(), layer.in());
  std::vector<std::uint64_t> sizes = {geometry.in, geometry.rows};
  if (layer.has_experts()) sizes.push_back(layer.experts());
  return {.name = prefix + scheme.layer_suffix, .sizes = sizes, .format = format, .layer = layer};
}

void Checkpoint::add_array(const StoredArray& array) {
  CheckpointTensor& tensor = tensors_.emplace_back(CheckpointTensor{
      .name = array.name, .sizes = {array.sizes.rbegin(), array.sizes.rend()}, .array = &array});
  if (std::ranges::count(kPlainFloats, array.type->field_type) == 0) {
    tensor.problem =
        fmt::format("it holds {}, and {}; read it with a safetensors library", array.type->name,
                    config_.general.empty() ? "no config.json beside it names a quantization"
                                            : "is no part of a quantized layer");
  } else if (tensor.experts() == 0) {
    tensor.problem = "it holds no matrix";
  } else {
    tensor.format = builtin_named(array.type->field_type);
  }
}

Weights Checkpoint::weights(const std::string& name, Order order,
                            const Weights::Filler& filler) const {
  if (tensors_.empty()) fail(Fault::not_found, "'{}' has no tensors", origin_);
  const auto found = std::ranges::lower_bound(tensors_, name, {}, &CheckpointTensor::name);
  if (found == tensors_.end() || found->name != name) {
    fail(Fault::not_found, "'{}' has no tensor '{}'; one of its {} is '{}'", origin_, name,
         tensors_.size(), (found == tensors_.end() ? tensors_.back() : *found).name);
  }
  const CheckpointTensor& tensor = *found;
  if (!tensor.format)
    fail(Fault::unsupported, "tensor '{}' cannot be used: {}", name, tensor.problem);
  if (tensor.layer) {
    Weights weights = import_layer(*tensor.layer, tensor.format, order, filler);
    for (const auto& [role, array] : tensor.layer->arrays())
      release_mapped_pages(std::as_bytes(array->bytes));
    return weights;
  }
  Weights view(tensor.format, Geometry(*tensor.format, Order::row_major, tensor.out(), tensor.in()),
               tensor.experts(), tensor.array->bytes, tensor.array->owner);
  if (order == Order::row_major) return view;
  // The largest tensor of a model would otherwise be in memory twice.
  const Geometry target(*tensor.format, order, tensor.out(), tensor.in());
  const auto fill = [&](std::uint64_t expert, Range rows, std::uint8_t* data) {
    const Matrix source = view.matrix_of(expert);
    for_parts(rows, kRowsBetweenReleases, [&](Range part) {
      repack(source, target, part, data);
      release_mapped_pages(
          std::as_bytes(std::span{source.data + source.stored.header_offset(part.first),
                                  part.size() * source.stored.stride}));
    });
  };
  Weights weights = Weights::create(tensor.format, target, tensor.experts(), {}, filler, fill);
  release_mapped_pages(std::as_bytes(tensor.array->bytes));
  return weights;
}

}  // namespace qj
