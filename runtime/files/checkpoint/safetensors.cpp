#include "runtime/files/checkpoint/safetensors.hpp"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "formats/error.hpp"
#include "runtime/files/checkpoint/json.hpp"
#include "runtime/system/files.hpp"
#include "runtime/system/paths.hpp"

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

std::vector<std::uint64_t> whole_numbers(const nlohmann::json& entry, const char* key,
                                         const std::string& origin, const std::string& name) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::ranges::all_of(*list,
                           [](const nlohmann::json& item) { return item.is_number_unsigned(); }))
    reject_damaged(origin, fmt::format("the {} of '{}' is no list of sizes", key, name));
  return list->get<std::vector<std::uint64_t>>();
}

StoredArray read_entry(const std::string& name, const nlohmann::json& entry,
                       std::span<const std::uint8_t> data, const std::string& origin) {
  if (name.find('\0') != std::string::npos) reject_damaged(origin, "a name has a null character");
  if (name.size() > kMostArrayNameBytes)
    fail(Fault::file, "'{}' is past quantjit's limit of {} bytes in a name; rename '{:.64}...'",
         origin, kMostArrayNameBytes, name);
  StoredArray array = {.name = name, .sizes = whole_numbers(entry, "shape", origin, name)};
  if (array.sizes.size() > kMostAxes)
    fail(Fault::file, "'{}' in '{}' is past quantjit's limit of {} axes", name, origin, kMostAxes);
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

// Each byte belongs to one array. A download that was restarted or spliced shows in nothing else.
void check_coverage(std::vector<const StoredArray*> arrays, std::span<const std::uint8_t> data,
                    const std::string& origin) {
  std::erase_if(arrays, [](const StoredArray* array) { return array->bytes.empty(); });
  std::ranges::sort(arrays, {}, [](const StoredArray* array) { return array->bytes.data(); });
  for (const StoredArray* array : arrays) {
    const std::ptrdiff_t gap = array->bytes.data() - data.data();
    if (gap < 0) reject_damaged(origin, fmt::format("'{}' overlaps another array", array->name));
    if (gap > 0)
      reject_damaged(origin,
                     fmt::format("{} bytes before '{}' belong to no array", gap, array->name));
    data = data.subspan(array->bytes.size());
  }
  if (!data.empty())
    reject_damaged(origin, fmt::format("it is {} bytes longer than its header says", data.size()));
}

void read_shard(const std::string& path, Safetensors& files) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view text = file->text();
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
  const std::span data = file->bytes().subspan(sizeof size + size);
  std::vector<const StoredArray*> own;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    StoredArray array = read_entry(name, entry, data, path);
    array.owner = file;
    array.file = files.paths.size();
    const auto [stored, is_new] = files.arrays.emplace(name, std::move(array));
    if (!is_new)
      fail(Fault::file, "both '{}' and '{}' hold '{}'; check that they are of one checkpoint",
           files.paths[stored->second.file], path, name);
    own.push_back(&stored->second);
  }
  check_coverage(own, data, path);
  files.paths.push_back(path);
  if (files.arrays.size() > kMostArrays)
    fail(Fault::file, "'{}' takes the checkpoint past quantjit's limit of {} arrays", path,
         kMostArrays);
}

struct ShardIndex {
  explicit ShardIndex(const fs::path& file);

  fs::path path;
  std::map<std::string, std::string> by_array;
  std::set<std::string> shards;
};

ShardIndex::ShardIndex(const fs::path& file) : path(file) {
  const nlohmann::json index = read_json_object(path);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object())
    fail(Fault::file,
         "'{}' is no index of shards, since it has no weight_map; name the checkpoint's folder, or "
         "a safetensors file",
         path.string());
  for (const auto& [name, shard] : map->items()) {
    if (!shard.is_string() || !is_plain_name(shard.get<std::string>()))
      fail(Fault::file, "in '{}', the shard of '{:.256}' is no file of that folder; correct it",
           path.string(), name);
    shards.insert(by_array[name] = shard);
  }
  if (shards.size() > kMostShards)
    fail(Fault::file, "'{}' is past quantjit's limit of {} shards", path.string(), kMostShards);
}

void read_shards(const ShardIndex& index, Safetensors& files) {
  for (const std::string& shard : index.shards) {
    if (!path_exists(files.folder / shard))
      fail(Fault::file, "a shard of the checkpoint is missing; download '{}'",
           (files.folder / shard).string());
    read_shard((files.folder / shard).string(), files);
  }
  const auto reject = [&](const std::string& problem) {
    fail(Fault::file, "'{}' disagrees with its shards: {}; check that they are of one checkpoint",
         index.path.string(), problem);
  };
  for (const auto& [name, shard] : index.by_array) {
    const auto found = files.arrays.find(name);
    if (found == files.arrays.end() || files.paths[found->second.file] != files.folder / shard)
      reject(fmt::format("'{}' lacks '{:.256}'", shard, name));
  }
  for (const auto& [name, array] : files.arrays) {
    if (!index.by_array.contains(name))
      reject(fmt::format("it does not list '{}' of '{}'", name, files.paths[array.file]));
  }
  files.paths.push_back(index.path.string());
}

// The NAME of NAME-00001-of-00002.safetensors; nothing for any other file.
std::optional<std::string> series_of(const fs::path& file) {
  std::string name = file.stem().string();
  for (const std::string_view before_number : {"-of-", "-"}) {
    const std::size_t number = name.find_last_not_of("0123456789") + 1;
    if (number == name.size() || !name.substr(0, number).ends_with(before_number)) return {};
    name.resize(number - before_number.size());
  }
  return name;
}

// A folder may hold several models, so only an index that lists the shard will do.
ShardIndex index_of_shard(const fs::path& shard, const std::string& series) {
  const fs::path own = shard.parent_path() / (series + ".safetensors.index.json");
  for (const fs::path& path : {own, shard.parent_path() / kIndexName}) {
    if (!path_exists(path)) continue;
    if (ShardIndex index(path); index.shards.contains(shard.filename().string())) return index;
  }
  fail(Fault::file, "'{}' is a shard, but no index lists it; download the '{}' that does",
       shard.string(), own.string());
}

fs::path find_in_folder(const fs::path& folder) {
  for (const char* name : {kSingleName, kIndexName}) {
    if (path_exists(folder / name)) return folder / name;
  }
  std::vector<fs::path> files;
  std::error_code error;
  for (const fs::path& entry : list_folder(folder, error)) {
    if (entry.extension() == ".safetensors") files.push_back(entry);
  }
  if (files.size() == 1) return files[0];
  fail(Fault::file, "'{}' has neither {} nor {}; {}", folder.string(), kSingleName, kIndexName,
       files.empty() ? "download the model's safetensors files, or name its GGUF file"
                     : "download the index, or name one file");
}

}  // namespace

Safetensors::Safetensors(const fs::path& path) {
  std::error_code error;
  const bool is_config =
      (path.filename() == kConfigName || path.filename() == kGptqConfigName) && path_exists(path);
  const fs::path first = is_config
                             ? find_in_folder(path.has_parent_path() ? path.parent_path() : ".")
                         : fs::is_directory(openable(path), error) ? find_in_folder(path)
                                                                   : path;
  folder = first.parent_path();
  if (first.extension() == ".json") {
    read_shards(ShardIndex(first), *this);
  } else if (const auto series = series_of(first); series && path_exists(first)) {
    read_shards(index_of_shard(first, *series), *this);
  } else {
    read_shard(first.string(), *this);
  }
}

}  // namespace qj
