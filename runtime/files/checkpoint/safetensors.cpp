#include "runtime/files/checkpoint/safetensors.hpp"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "formats/error.hpp"
#include "runtime/files/checkpoint/json.hpp"
#include "runtime/files/mapped_file.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

constexpr const char* kIndexName = "model.safetensors.index.json";
constexpr const char* kSingleName = "model.safetensors";
constexpr std::size_t kMostShards = 4096;
constexpr std::size_t kMostArrays = 1 << 20;
constexpr std::size_t kMostAxes = 16;
constexpr std::size_t kMostArrayNameBytes = 256;

constexpr ElementType kElementTypes[] = {
    {"F64", 64, ""},           {"F32", 32, "f32"},     {"F16", 16, "f16"},
    {"BF16", 16, "bf16"},      {"F8_E4M3", 8, "e4m3"}, {"F8_E5M2", 8, "e5m2"},
    {"F8_E8M0", 8, ""},        {"F4", 4, ""},          {"F8_E4M3FNUZ", 8, ""},
    {"F8_E5M2FNUZ", 8, ""},    {"C64", 64, ""},        {"BOOL", 8, ""},
    {"I64", 64, "", true},     {"I32", 32, "", true},  {"I16", 16, "int", true},
    {"I8", 8, "int", true},    {"U64", 64, "", true},  {"U32", 32, "", true},
    {"U16", 16, "uint", true}, {"U8", 8, "uint", true}};

[[noreturn]] void reject_damaged(const std::string& origin, const std::string& problem) {
  fail(Fault::file, "'{}' is damaged: {}. Download it again", origin, problem);
}

bool exists_quietly(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

std::vector<std::uint64_t> whole_numbers(const nlohmann::json& entry, const char* key,
                                         const std::string& origin, const std::string& name) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > kMostAxes ||
      !std::ranges::all_of(*list,
                           [](const nlohmann::json& item) { return item.is_number_unsigned(); }))
    reject_damaged(
        origin, fmt::format("the {} of '{}' is no list of up to {} sizes", key, name, kMostAxes));
  return list->get<std::vector<std::uint64_t>>();
}

StoredArray read_entry(const std::string& name, const nlohmann::json& entry,
                       std::span<const std::uint8_t> data, const std::string& origin) {
  if (name.size() > kMostArrayNameBytes || name.find('\0') != std::string::npos)
    reject_damaged(
        origin, fmt::format("a name has a null character, or over {} bytes", kMostArrayNameBytes));
  StoredArray array = {.name = name, .sizes = whole_numbers(entry, "shape", origin, name)};
  const std::string type =
      entry.contains("dtype") && entry["dtype"].is_string() ? entry["dtype"] : "";
  array.type = std::ranges::find(kElementTypes, type, &ElementType::name);
  if (array.type == std::end(kElementTypes))
    fail(Fault::unsupported, "'{}' in '{}' has the unknown dtype '{:.32}'; upgrade quantjit", name,
         origin, type);

  const std::vector<std::uint64_t> range = whole_numbers(entry, "data_offsets", origin, name);
  // An empty array's other sizes must not overflow either.
  std::int64_t bits = array.type->bits;
  bool overflows = false;
  for (const std::uint64_t size : array.sizes)
    overflows |= __builtin_mul_overflow(bits, std::max<std::uint64_t>(size, 1), &bits);
  if (std::ranges::count(array.sizes, 0) != 0) bits = 0;
  if (overflows || range.size() != 2 || range[0] > range[1] || bits % 8 != 0 ||
      range[1] - range[0] != bits / 8)
    reject_damaged(origin, fmt::format("the bytes of '{}' do not match its shape", name));
  if (range[1] > data.size())
    fail(Fault::file, "'{}' is truncated: it ends inside '{}'. Download it again", origin, name);
  array.bytes = data.subspan(range[0], range[1] - range[0]);
  return array;
}

void read_shard(const std::string& path, StoredArrays& arrays) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view text(reinterpret_cast<const char*>(file->bytes().data()),
                              file->bytes().size());
  if (text.starts_with("version https://git-lfs"))
    fail(Fault::file, "'{}' is a Git LFS pointer, not the model; run `git lfs pull`", path);
  std::uint64_t size = 0;
  if (text.size() <= sizeof size || text[sizeof size] != '{')
    fail(Fault::file, "'{}' is not a safetensors file; name one, or the folder of a checkpoint",
         path);
  std::memcpy(&size, text.data(), sizeof size);
  if (size > text.size() - sizeof size)
    fail(Fault::file, "'{}' is truncated: it ends inside its header. Download it again", path);

  const nlohmann::json header = parse_json_object(text.substr(sizeof size, size), path);
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    StoredArray array = read_entry(name, entry, file->bytes().subspan(sizeof size + size), path);
    array.owner = file;
    if (!arrays.emplace(name, std::move(array)).second)
      reject_damaged(path, fmt::format("another shard holds '{}' too", name));
  }
  if (arrays.size() > kMostArrays)
    fail(Fault::file, "'{}' takes the checkpoint past quantjit's limit of {} arrays", path,
         kMostArrays);
}

// By array.
std::map<std::string, std::string> read_index(const fs::path& path) {
  const nlohmann::json index = read_json_object(path);
  const auto shards = index.find("weight_map");
  if (shards == index.end() || !shards->is_object()) reject_damaged(path, "it has no weight_map");
  std::map<std::string, std::string> by_array;
  for (const auto& [name, shard] : shards->items()) {
    if (!shard.is_string() ||
        shard.get<std::string>().find_first_of(std::string_view("/\0", 2)) != std::string::npos)
      reject_damaged(path, fmt::format("the shard of '{:.256}' is no file of its folder", name));
    by_array[name] = shard;
  }
  return by_array;
}

fs::path find_in_folder(const fs::path& folder) {
  for (const char* name : {kSingleName, kIndexName}) {
    if (exists_quietly(folder / name)) return folder / name;
  }
  std::vector<fs::path> files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".safetensors") files.push_back(entry.path());
  }
  if (files.size() == 1) return files[0];
  fail(Fault::file, "'{}' has neither {} nor {}; {}", folder.string(), kSingleName, kIndexName,
       files.empty() ? "download the model's safetensors files, or name its GGUF file"
                     : "download the index, or name one file");
}

}  // namespace

Safetensors::Safetensors(const fs::path& path) {
  std::error_code error;
  const fs::path first = fs::is_directory(path, error) ? find_in_folder(path) : path;
  folder = first.parent_path();
  const fs::path index = first.extension() == ".json" ? first : folder / kIndexName;
  const bool may_be_shard = first.filename().string().find("-of-") != std::string::npos;
  if (index != first && !may_be_shard) {
    read_shard(paths.emplace_back(first), arrays);
    return;
  }
  if (!exists_quietly(index))
    fail(Fault::file, "the index of the checkpoint's shards is missing; download '{}'",
         index.string());
  const std::map<std::string, std::string> by_array = read_index(index);
  std::set<std::string> shards;
  for (const auto& [name, shard] : by_array) shards.insert(shard);
  if (shards.size() > kMostShards)
    fail(Fault::file, "'{}' is past quantjit's limit of {} shards", index.string(), kMostShards);
  for (const std::string& shard : shards) {
    if (!exists_quietly(folder / shard))
      fail(Fault::file, "a shard of the checkpoint is missing; download '{}'",
           (folder / shard).string());
    read_shard(paths.emplace_back(folder / shard), arrays);
  }
  for (const auto& [name, shard] : by_array) {
    if (!arrays.contains(name))
      reject_damaged(folder / shard,
                     fmt::format("it lacks '{:.256}', which the index lists", name));
  }
  paths.push_back(index);
}

}  // namespace qj
