#include "runtime/files/gguf/header.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>
#include <utility>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

constexpr std::uint64_t kMaxTensors = 1 << 15;
constexpr std::uint64_t kMaxKeys = 1 << 16;
constexpr std::uint64_t kMaxListItems = 1 << 23;  // strings and lists, in the whole file
constexpr std::uint64_t kMaxNameBytes = 256;
constexpr std::uint64_t kMaxDimensions = 16;
constexpr int kMaxNesting = 8;

constexpr std::string_view kTrimMetadata = "Write it with less metadata";

class HeaderReader {
 public:
  HeaderReader(std::span<const std::uint8_t> file, const std::string& origin)
      : text_(reinterpret_cast<const char*>(file.data()), file.size()),
        file_(file),
        origin_(origin) {}

  GgufHeader read(std::uint64_t assumed_alignment) {
    header_.alignment = assumed_alignment;
    check_signature();
    const std::uint64_t tensors =
        count("tensors", kMaxTensors, "Split it, as with llama-gguf-split");
    for (std::uint64_t keys = count("metadata keys", kMaxKeys); keys > 0; --keys) read_key();
    // The specification asks for a multiple of 8, and ggml for a power of two.
    const std::uint64_t alignment = header_.alignment;
    if (alignment == 0 || alignment > UINT32_MAX ||
        (alignment % 8 != 0 && !std::has_single_bit(alignment))) {
      damaged(fmt::format("its alignment is {}", alignment));
    }
    std::vector<std::uint64_t> offsets;
    for (std::uint64_t i = 0; i < tensors; ++i) {
      header_.records.push_back(read_record());
      offsets.push_back(number(8));
    }
    assign_room(offsets);
    return std::move(header_);
  }

 private:
  [[noreturn]] void reject(std::string_view problem) const {
    fail(Fault::file, "'{}' {}", origin_, problem);
  }
  [[noreturn]] void damaged(const std::string& problem) const {
    reject(fmt::format("is damaged: {}. Download or convert it again", problem));
  }
  [[noreturn]] void past_limit(const std::string& problem, std::string_view fix) const {
    reject(fmt::format("is past a limit of quantjit: {}. {}", problem, fix));
  }

  void check_signature() {
    if (text_.starts_with("version https://git-lfs")) {
      reject("is a Git LFS pointer, not the model; run `git lfs pull`");
    }
    if (!text_.starts_with("GGUF") && text_.size() > 9 && text_.substr(8).starts_with("{\"")) {
      reject(
          "is a safetensors file; convert it to GGUF, as with llama.cpp's convert_hf_to_gguf.py");
    }
    if (take(4) != "GGUF") reject("is not a GGUF file: it does not start with \"GGUF\"");
    const std::uint64_t version = number(4);
    if (version != 0 && version % 0x10000 == 0) {
      reject("has big-endian byte order; get the little-endian file, or use gguf-convert-endian");
    }
    if (version != 2 && version != 3) {
      reject(fmt::format("is GGUF version {}; convert the model again to get version 2 or 3",
                         version));
    }
  }

  std::string_view take(std::uint64_t size) {
    if (size > text_.size() - position_) reject_truncated(origin_, "its header");
    position_ += size;
    return text_.substr(position_ - size, size);
  }

  std::uint64_t number(int bytes) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(bytes).data(), bytes);
    return value;
  }

  std::uint64_t count(std::string_view of, std::uint64_t most,
                      std::string_view fix = kTrimMetadata) {
    const std::uint64_t value = number(8);
    if (value > most)
      past_limit(fmt::format("it claims {} {}, and the limit is {}", value, of, most), fix);
    return value;
  }

  std::uint32_t value_type() {
    const std::uint64_t type = number(4);
    if (type >= kGgufValueBytes.size()) damaged(fmt::format("a metadata value has type {}", type));
    return type;
  }

  void add_list_items(std::uint64_t items) {
    list_items_ += items;
    if (list_items_ > kMaxListItems) {
      past_limit(fmt::format("its lists hold over {} strings", kMaxListItems), kTrimMetadata);
    }
  }

  void skip_value(std::uint32_t type, int depth) {
    if (type != kGgufList) {
      take(type == kGgufString ? number(8) : kGgufValueBytes[type]);
      return;
    }
    if (depth == kMaxNesting)
      past_limit(fmt::format("lists nest over {} deep", kMaxNesting), kTrimMetadata);
    const std::uint32_t item = value_type();
    if (kGgufValueBytes[item] != 0) {
      take(std::min<std::uint64_t>(number(8), text_.size()) * kGgufValueBytes[item]);
      return;
    }
    const std::uint64_t items = count("items in a list", kMaxListItems);
    add_list_items(items);
    for (std::uint64_t i = 0; i < items; ++i) skip_value(item, depth + 1);
  }

  std::set<std::string> read_names(std::string_view key, std::uint32_t type) {
    if (type != kGgufList || value_type() != kGgufString)
      damaged(fmt::format("{} lists no names", key));
    const std::uint64_t items = count("names of rotated tensors", kMaxTensors);
    add_list_items(items);
    std::set<std::string> names;
    for (std::uint64_t i = 0; i < items; ++i)
      names.emplace(take(number(8)).substr(0, kMaxNameBytes));
    return names;
  }

  void read_rotation_key(std::string_view key, std::uint32_t type) {
    GgufRotation& rotation = header_.rotation;
    rotation.is_stated = true;
    if (key == "prism.hadamard.weight_names") {
      rotation.weights = read_names(key, type);
    } else if (key == "prism.hadamard.inverse_weight_names") {
      rotation.embeddings = read_names(key, type);
    } else if (key == "prism.hadamard.block_size" && kGgufValueBytes[type] != 0) {
      rotation.block_size = number(kGgufValueBytes[type]);
    } else {
      skip_value(type, 0);
    }
  }

  void read_key() {
    const std::string_view key = take(number(8));
    const std::uint32_t type = value_type();
    const std::uint64_t start = position_;
    read_value(key, type);
    const std::uint64_t end = std::exchange(position_, start);
    GgufKey& found = header_.keys.emplace_back(GgufKey{std::string(key), type, type == kGgufList});
    if (found.is_list) {
      found.type = value_type();
      found.count = number(8);
    }
    found.items = take(end - position_);
  }

  void read_value(std::string_view key, std::uint32_t type) {
    if (key.starts_with("prism.hadamard")) return read_rotation_key(key, type);
    std::uint64_t* wanted = key == "general.alignment" ? &header_.alignment
                            : key == "split.no"        ? &header_.split_index
                            : key == "split.count"     ? &header_.split_count
                                                       : nullptr;
    if (wanted == nullptr) return skip_value(type, 0);
    if (kGgufValueBytes[type] == 0) damaged(fmt::format("{} is not a number", key));
    *wanted = number(kGgufValueBytes[type]);
    header_.states_alignment |= wanted == &header_.alignment;
  }

  void read_name(GgufRecord& record) {
    const std::uint64_t size = number(8);
    if (size > kMaxNameBytes) {
      const std::string problem =
          fmt::format("a name has {} bytes, and the limit is {}", size, kMaxNameBytes);
      if (size > text_.size()) damaged(problem);
      record.problem = problem + "; give the tensor a shorter one";
      // Its place in the file keeps it apart from names that start alike.
      record.name =
          fmt::format("{}...#{}", take(size).substr(0, kMaxNameBytes), header_.records.size());
    } else {
      record.name = take(size);
    }
    if (record.name.find('\0') != std::string::npos)
      damaged(fmt::format("the name '{}' holds a null character", record.name));
  }

  void read_shape(GgufRecord& record) {
    record.dimensions = number(4);
    if (record.dimensions > kMaxDimensions) {
      take(8 * record.dimensions);
      record.problem = fmt::format("it has {} dimensions, and the limit is {}; merge some",
                                   record.dimensions, kMaxDimensions);
      return;
    }
    // GGUF lists the fastest dimension first.
    for (std::uint64_t axis = 0; axis < record.dimensions; ++axis) {
      std::uint64_t& size = axis == 0 ? record.in : axis == 1 ? record.out : record.experts;
      if (__builtin_mul_overflow(size, record.sizes.emplace_back(number(8)), &size)) {
        record.problem = "its shape overflows; download or convert the model again";
      }
    }
  }

  GgufRecord read_record() {
    GgufRecord record;
    read_name(record);
    read_shape(record);
    record.type_position = position_;
    record.type = static_cast<std::int64_t>(number(4));
    return record;
  }

  void assign_room(const std::vector<std::uint64_t>& offsets) {
    header_.data_start =
        std::min<std::uint64_t>(round_up(position_, header_.alignment), file_.size());
    const std::span<const std::uint8_t> data = file_.subspan(header_.data_start);
    std::vector<std::uint64_t> sorted = offsets;
    std::ranges::sort(sorted);
    for (std::size_t i = 0; i < offsets.size(); ++i) {
      GgufRecord& record = header_.records[i];
      if (offsets[i] > data.size())
        reject_truncated(origin_, "the data before tensor '" + record.name + "'");
      const auto next = std::ranges::upper_bound(sorted, offsets[i]);
      record.is_last = next == sorted.end() || *next > data.size();
      record.room = data.subspan(offsets[i], (record.is_last ? data.size() : *next) - offsets[i]);
    }
  }

  std::string_view text_;
  std::span<const std::uint8_t> file_;
  const std::string& origin_;
  std::uint64_t position_ = 0;
  std::uint64_t list_items_ = 0;
  GgufHeader header_;
};

}  // namespace

void reject_truncated(const std::string& origin, const std::string& where) {
  fail(Fault::file, "'{}' is truncated: it ends inside {}. Download it again", origin, where);
}

GgufHeader read_gguf_header(std::span<const std::uint8_t> file, const std::string& origin,
                            std::uint64_t alignment) {
  return HeaderReader(file, origin).read(alignment);
}

}  // namespace qj
