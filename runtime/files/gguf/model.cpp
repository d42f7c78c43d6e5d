#include "runtime/files/gguf/model.hpp"

#include <algorithm>

#include "formats/arithmetic.hpp"
#include "runtime/files/gguf/missing_steps.hpp"
#include "runtime/system/files.hpp"
#include "runtime/system/paths.hpp"

namespace qj {
namespace {

std::string part_suffix(std::uint64_t index, std::uint64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

bool ends_with_its_last_tensor(const GgufHeader& header, TypeResolver& types) {
  return header.records.empty() ||
         std::ranges::any_of(header.records, [&](const GgufRecord& record) {
           if (!record.is_last) return false;
           const std::uint64_t size =
               stored_size(*types.resolve(record, header.alignment).format, record);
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

// The paths of all parts, given that of one.
std::vector<std::string> paths_of_parts(const std::string& origin, const GgufHeader& header) {
  const std::uint64_t count = header.split_count;
  if (count <= 1) return {origin};
  const std::string suffix = part_suffix(header.split_index, count);
  if (!origin.ends_with(suffix)) {
    fail(Fault::file,
         "'{}' is part {} of {}; rename it to end in '{}', so that the others can be found", origin,
         header.split_index + 1, count, suffix);
  }
  std::vector<std::string> paths;
  for (std::uint64_t index = 0; index < count; ++index) {
    paths.push_back(origin.substr(0, origin.size() - suffix.size()) + part_suffix(index, count));
    if (!path_exists(paths.back())) {
      fail(Fault::file, "part {} of {} of the model is missing; download '{}'", index + 1, count,
           paths.back());
    }
  }
  return paths;
}

Weights restored(const Weights& woven, const Interleaving& interleaving) {
  const Geometry& geometry = woven.first_matrix().stored;
  const auto restore = [&](std::uint64_t expert, Range rows, std::uint8_t* data) {
    for (std::int64_t row = rows.first; row < rows.last; row += interleaving.rows()) {
      const std::uint64_t offset = geometry.header_offset(row);
      interleaving.restore(woven.matrix_of(expert).data + offset, geometry.in, data + offset);
    }
  };
  return Weights::create(woven.format(), geometry, woven.experts(), {}, {}, restore);
}

}  // namespace

GgufModel::GgufModel(const std::filesystem::path& path, TypeChoices choices)
    : origin_(path.string()) {
  auto file = std::make_shared<const MappedFile>(path);
  GgufHeader first = read_gguf_header(file->bytes(), origin_);
  part_paths_ = paths_of_parts(origin_, first);
  if (part_paths_[0] != origin_) {
    file = std::make_shared<const MappedFile>(part_paths_[0]);
    first = read_gguf_header(file->bytes(), part_paths_[0]);
  }
  metadata_ = std::make_shared<GgufMetadata>(std::move(first.keys), file);
  TypeResolver types(std::move(choices), *metadata_);
  const std::uint64_t count = part_paths_.size();
  for (std::uint64_t index = 0; index < count; ++index) {
    const std::string& name = part_paths_[index];
    if (index != 0) file = std::make_shared<const MappedFile>(name);
    const GgufHeader header =
        index == 0 ? first : read_part(file->bytes(), name, first.alignment, types);
    if (count > 1 && (header.split_index != index || header.split_count != count)) {
      fail(Fault::file, "'{}' is not part {} of {}, as its name says; download it again", name,
           index + 1, count);
    }
    add(header, file, name, types);
  }
  note_missing_steps(first.rotation);
}

void GgufModel::add(const GgufHeader& header, const std::shared_ptr<const void>& owner,
                    const std::string& origin, TypeResolver& types) {
  parts_.push_back(owner);
  for (const GgufRecord& record : header.records) {
    if (!index_by_name_.emplace(record.name, tensors_.size()).second) {
      fail(Fault::file, "'{}' is damaged: two tensors are named '{}'", origin, record.name);
    }
    GgufTensor& tensor = tensors_.emplace_back(GgufTensor{record});
    try {
      if (!record.problem.empty()) fail(Fault::unsupported, "{}", record.problem);
      if (record.experts == 0) fail(Fault::unsupported, "it holds no matrix");
      const auto [format, interleaving] = types.resolve(record, header.alignment);
      const Geometry geometry(*format, Order::row_major, record.out, record.in);
      if (record.is_last && stored_size(*format, record) > record.room.size()) {
        reject_truncated(origin, "tensor '" + record.name + "'");
      }
      if (interleaving && record.out % interleaving->rows() != 0) {
        fail(Fault::unsupported, "{} stores {} rows together, but it has {}; quantize it again",
             interleaving->name(), interleaving->rows(), record.out);
      }
      tensor.stored.emplace(format, geometry, record.experts, record.room, owner);
      tensor.interleaving = interleaving;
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

const GgufTensor& GgufModel::usable(const std::string& name) const {
  const GgufTensor* tensor = find(name);
  const bool wants_stored = tensor == nullptr && name.ends_with(kStoredSuffix);
  if (wants_stored) tensor = find(name.substr(0, name.size() - kStoredSuffix.size()));
  if (tensor == nullptr) {
    if (tensors_.empty()) fail(Fault::not_found, "'{}' has no tensors", origin_);
    const auto nearest = index_by_name_.lower_bound(name);
    fail(Fault::not_found, "'{}' has no tensor '{}'; one of its {} is '{}'", origin_, name,
         tensors_.size(), (nearest == index_by_name_.end() ? std::prev(nearest) : nearest)->first);
  }
  if (!tensor->stored || (!wants_stored && !tensor->problem.empty()))
    fail(Fault::unsupported, "tensor '{}' cannot be used: {}", name, tensor->problem);
  return *tensor;
}

// NOLINTBEGIN(bugprone-unchecked-optional-access): a usable tensor has its blocks
Weights GgufModel::blocks(const GgufTensor& tensor) {
  return tensor.interleaving ? restored(*tensor.stored, *tensor.interleaving) : *tensor.stored;
}

Weights GgufModel::weights(const std::string& name) const { return blocks(usable(name)); }

FormatPtr GgufModel::format(const std::string& name) const { return usable(name).stored->format(); }
// NOLINTEND(bugprone-unchecked-optional-access)

}  // namespace qj
