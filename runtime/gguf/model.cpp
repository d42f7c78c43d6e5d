#include "runtime/gguf/model.hpp"

#include "formats/error.hpp"
#include "runtime/gguf/mapped_file.hpp"

namespace qj {
namespace {

std::string part_suffix(std::uint64_t index, std::uint64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

}  // namespace

GgufModel::GgufModel(const std::filesystem::path& path, TypeChoices choices)
    : origin_(path.string()) {
  TypeResolver types(std::move(choices));
  const auto file = std::make_shared<const MappedFile>(path);
  const GgufHeader header = read_gguf_header(file->bytes(), origin_);
  const std::uint64_t count = header.split_count;
  if (count <= 1) {
    add(header, file, origin_, types);
    return;
  }
  const std::string suffix = part_suffix(header.split_index, count);
  if (!origin_.ends_with(suffix)) {
    fail(Fault::file,
         "'{}' is part {} of {}; rename it to end in '{}', so that the others can be found",
         origin_, header.split_index + 1, count, suffix);
  }
  for (std::uint64_t index = 0; index < count; ++index) {
    const std::string name =
        origin_.substr(0, origin_.size() - suffix.size()) + part_suffix(index, count);
    if (std::error_code error; !std::filesystem::exists(name, error)) {
      fail(Fault::file, "part {} of {} of the model is missing; download '{}'", index + 1, count,
           name);
    }
    const auto part = std::make_shared<const MappedFile>(name);
    const GgufHeader part_header = read_gguf_header(part->bytes(), name);
    if (part_header.split_index != index || part_header.split_count != count) {
      fail(Fault::file, "'{}' is not part {} of {}, as its name says; download it again", name,
           index + 1, count);
    }
    add(part_header, part, name, types);
  }
}

void GgufModel::add(const GgufHeader& header, const std::shared_ptr<const void>& owner,
                    const std::string& origin, TypeResolver& types) {
  for (const GgufRecord& record : header.records) {
    if (!index_by_name_.emplace(record.name, tensors_.size()).second) {
      fail(Fault::file, "'{}' is damaged: two tensors are named '{}'", origin, record.name);
    }
    GgufTensor& tensor = tensors_.emplace_back(GgufTensor{record});
    try {
      if (record.experts == 0) fail(Fault::unsupported, "it holds no matrix");
      const FormatPtr format = types.resolve(record, header.alignment);
      const Geometry geometry(*format, Order::row_major, record.out, record.in);
      if (record.is_last && packed_size(geometry, record.experts) > record.room.size()) {
        reject_truncated(origin, "tensor '" + record.name + "'");
      }
      tensor.weights.emplace(format, geometry, record.experts, record.room, owner);
    } catch (const Error& error) {
      if (error.fault() != Fault::unsupported && error.fault() != Fault::argument) throw;
      tensor.problem = error.what();
    }
  }
}

const Weights& GgufModel::weights(const std::string& name) const {
  const auto found = index_by_name_.lower_bound(name);
  if (found == index_by_name_.end() || found->first != name) {
    if (tensors_.empty()) fail(Fault::not_found, "'{}' has no tensors", origin_);
    fail(Fault::not_found, "'{}' has no tensor '{}'; one of its {} is '{}'", origin_, name,
         tensors_.size(), (found == index_by_name_.end() ? std::prev(found) : found)->first);
  }
  const GgufTensor& tensor = tensors_[found->second];
  if (!tensor.weights)
    fail(Fault::unsupported, "tensor '{}' cannot be used: {}", name, tensor.problem);
  return *tensor.weights;
}

}  // namespace qj
