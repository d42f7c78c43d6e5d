#include "runtime/files/gguf/model.hpp"

#include <algorithm>

#include "formats/arithmetic.hpp"
#include "runtime/files/gguf/missing_steps.hpp"
#include "runtime/files/mapped_file.hpp"

namespace qj {
namespace {

std::string part_suffix(std::uint64_t index, std::uint64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

bool ends_with_its_last_tensor(const GgufHeader& header, TypeResolver& types) {
  return header.records.empty() ||
         std::ranges::any_of(header.records, [&](const GgufRecord& record) {
           if (!record.is_last) return false;
           const std::uint64_t size = stored_size(*types.resolve(record, header.alignment), record);
           return round_up(size, header.alignment) == record.room.size();
         });
}

// Only the first part states an alignment. gguf-py pads the others to it too, and llama.cpp to the
// default, so the file's length has to tell.
GgufHeader read_part(std::span<const std::uint8_t> file, const std::string& name,
                     std::uint64_t first_alignment, TypeResolver& types) {
  if (first_alignment == kDefaultAlignment) return read_gguf_header(file, name);
  std::string problem = "its length fits neither, so it may be truncated. Download it again";
  for (const std::uint64_t alignment : {first_alignment, kDefaultAlignment}) {
    try {
      GgufHeader header = read_gguf_header(file, name, alignment);
      if (header.states_alignment || ends_with_its_last_tensor(header, types)) return header;
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  fail(Fault::file, "cannot tell whether '{}' is aligned to {} or {} bytes: {}", name,
       first_alignment, kDefaultAlignment, problem);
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
    note_missing_steps(header.rotation);
    return;
  }
  const std::string suffix = part_suffix(header.split_index, count);
  if (!origin_.ends_with(suffix)) {
    fail(Fault::file,
         "'{}' is part {} of {}; rename it to end in '{}', so that the others can be found",
         origin_, header.split_index + 1, count, suffix);
  }
  std::uint64_t first_alignment = kDefaultAlignment;
  GgufRotation rotation;
  for (std::uint64_t index = 0; index < count; ++index) {
    const std::string name =
        origin_.substr(0, origin_.size() - suffix.size()) + part_suffix(index, count);
    if (std::error_code error; !std::filesystem::exists(name, error)) {
      fail(Fault::file, "part {} of {} of the model is missing; download '{}'", index + 1, count,
           name);
    }
    const auto part = std::make_shared<const MappedFile>(name);
    const GgufHeader part_header = read_part(part->bytes(), name, first_alignment, types);
    if (index == 0) {
      first_alignment = part_header.alignment;
      rotation = part_header.rotation;
    }
    if (part_header.split_index != index || part_header.split_count != count) {
      fail(Fault::file, "'{}' is not part {} of {}, as its name says; download it again", name,
           index + 1, count);
    }
    add(part_header, part, name, types);
  }
  note_missing_steps(rotation);
}

void GgufModel::add(const GgufHeader& header, const std::shared_ptr<const void>& owner,
                    const std::string& origin, TypeResolver& types) {
  part_paths_.push_back(origin);
  for (const GgufRecord& record : header.records) {
    if (!index_by_name_.emplace(record.name, tensors_.size()).second) {
      fail(Fault::file, "'{}' is damaged: two tensors are named '{}'", origin, record.name);
    }
    GgufTensor& tensor = tensors_.emplace_back(GgufTensor{record});
    try {
      if (!record.problem.empty()) fail(Fault::unsupported, "{}", record.problem);
      if (record.experts == 0) fail(Fault::unsupported, "it holds no matrix");
      const FormatPtr format = types.resolve(record, header.alignment);
      const Geometry geometry(*format, Order::row_major, record.out, record.in);
      if (record.is_last && stored_size(*format, record) > record.room.size()) {
        reject_truncated(origin, "tensor '" + record.name + "'");
      }
      tensor.stored.emplace(format, geometry, record.experts, record.room, owner);
    } catch (const Error& error) {
      if (error.fault() != Fault::unsupported && error.fault() != Fault::argument) throw;
      tensor.problem = error.what();
    }
  }
}

// A tensor's scale may lie in another part.
void GgufModel::note_missing_steps(const GgufRotation& rotation) {
  for (GgufTensor& tensor : tensors_) {
    if (!tensor.stored) continue;
    const std::string scale_name = scale_name_of(tensor.record.name);
    const GgufTensor* scale = scale_name.empty() ? nullptr : find(scale_name);
    tensor.problem = describe_missing_steps(tensor.record,
                                            scale != nullptr ? &scale->record : nullptr, rotation);
    mask_control_characters(tensor.problem);
  }
}

const GgufTensor* GgufModel::find(const std::string& name) const {
  const auto found = index_by_name_.find(name);
  return found != index_by_name_.end() ? &tensors_[found->second] : nullptr;
}

const Weights& GgufModel::weights(const std::string& name) const {
  const GgufTensor* tensor = find(name);
  const bool wants_stored = tensor == nullptr && name.ends_with(kStoredSuffix);
  if (wants_stored) tensor = find(name.substr(0, name.size() - kStoredSuffix.size()));
  if (tensor == nullptr) {
    if (tensors_.empty()) fail(Fault::not_found, "'{}' has no tensors", origin_);
    const auto near = index_by_name_.lower_bound(name);
    fail(Fault::not_found, "'{}' has no tensor '{}'; one of its {} is '{}'", origin_, name,
         tensors_.size(), (near == index_by_name_.end() ? std::prev(near) : near)->first);
  }
  if (!tensor->stored || (!wants_stored && !tensor->problem.empty()))
    fail(Fault::unsupported, "tensor '{}' cannot be used: {}", name, tensor->problem);
  return *tensor->stored;
}

}  // namespace qj
